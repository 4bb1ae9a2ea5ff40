import numpy as np
import pytest
from pytest import approx

from jobmem_exporter.base import catalogue
from jobmem_exporter.base.units import GIB
from jobmem_grafana.config import Config
from tests.grafana.dashboards.viewer import View
from tests.support.prometheus import Series, job_series, prometheus, victoria_metrics

START = 1_700_000_040
TIMES = START + 60 * np.arange(1, 121)
HOUR = TIMES[:60]
STORED = [
    *job_series(1, TIMES, 2 * GIB, limit=10 * GIB, peak=3 * GIB),
    *job_series(1, TIMES, GIB, limit=10 * GIB, node="n2"),
    *job_series(2, HOUR, 4 * GIB, limit=5 * GIB, ending="oom-kill"),
    *job_series(3, HOUR, GIB, limit=2 * GIB, user="bob", job_name="own", release="0.1.0"),
    *job_series(3, TIMES[60:], GIB, limit=2 * GIB, user="bob", job_name="own"),
    *(
        Series(catalogue.SCAN_JOB.name, {"jobid": job, "user": "alice", "job_name": "train"}, HOUR, 1)
        for job in "12"
    ),
    Series(catalogue.SCAN_VERDICT.name, {"jobid": "2", "user": "alice", "verdict": "leak"}, HOUR, 1),
]


@pytest.mark.parametrize("start", [prometheus, victoria_metrics])
def test_hours_kills_and_leaks_by_user_and_by_name(start, tmp_path):
    with start(tmp_path, backfill=STORED) as server:
        page = View(server, Config(), "usage", START, int(TIMES[-1]))
        users, names = page.table("By user"), page.table("By job name")
        unused = page.last("Requested but not held")
    alice = {"Unused GiB-h": 35, "Requested GiB-h": 45, "Held GiB-h": 10, "Jobs": 2, "Kills": 1, "Leaks": 1}
    assert users[0] == approx({"User": "alice", **alice, "Peak": 4 * GIB, "Limit": 10 * GIB})
    assert (users[1]["User"], users[1]["Unused GiB-h"]) == ("bob", approx(2))
    assert names == [approx(users[0] | {"Name": "train"}), approx(users[1] | {"Name": "own"})]
    assert unused == {"alice": 17 * GIB, "bob": GIB}
