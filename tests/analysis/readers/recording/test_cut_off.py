"""A Slurm job whose recorder died with it, at a site with no accounting."""

import json
from pathlib import Path

import pytest

from jobmem_analysis.readers.recording.assembly import read_recordings
from jobmem_exporter.base.units import MIB
from jobmem_exporter.recording.format import COLUMNS
from tests.support.recordings import record


@pytest.mark.parametrize(("limit_mib", "ending"), [(300, "oom-kill"), (900, "unknown")])
def test_only_a_stop_at_the_limit_is_taken_for_a_kill(limit_mib, ending):
    path = Path(record(lambda seconds: [10 * seconds], 30, scheduler="slurm", job_id="7"))
    opening, *rows, _ = map(json.loads, path.read_text().splitlines())
    opening["writer"]["start_ticks"] = 0  # Not this process, which lives.
    for row in rows:
        row["job"][COLUMNS["job"].index("limit_bytes")] = limit_mib * MIB
    path.write_text("".join(json.dumps(line) + "\n" for line in (opening, *rows)))
    assert read_recordings([str(path)], ask_sacct=False).tasks[0].ending == ending
