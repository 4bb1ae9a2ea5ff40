import pandas as pd
import pytest

import jobmem
from jobmem_exporter.base.units import GIB

TABLE = pd.DataFrame({"time_s": [0, 10], "rss_mib": [5, 6]})


@pytest.mark.parametrize("limit", ["2G", "2 GiB", "2gb", "2048M", "2147483648B", 2 * GIB])
def test_a_limit_in_any_usual_spelling(limit):
    assert set(jobmem.load(TABLE, limit=limit).job["limit_bytes"]) == {2 * GIB}


@pytest.mark.parametrize("ending", ["oom-kill", "OUT_OF_MEMORY", "oom"])
def test_an_ending_as_we_or_sacct_spell_it(ending):
    assert jobmem.load(TABLE, ending=ending).tasks[0].ending == "oom-kill"


@pytest.mark.parametrize("facts", [{"limit": "32"}, {"limit": 32}, {"limit": "0G"}, {"ending": "badly"}])
def test_a_doubtful_fact_is_refused(facts):
    with pytest.raises(jobmem.JobmemError, match=next(iter(facts))):
        jobmem.load(TABLE, **facts)
