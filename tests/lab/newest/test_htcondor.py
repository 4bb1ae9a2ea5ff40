"""`jobmem run` in the jobs of a real HTCondor pool, which has no cgroups and holds jobs by policy."""

import re

import pytest

from jobmem_exporter.base.units import MIB
from tests.lab.newest.sid import JOBMEM, PYTHON, run_in_root
from tests.support.lab_site import open_folder

SUBMIT = f"""
executable = {JOBMEM}
transfer_executable = false
should_transfer_files = NO
error = $(name).log
log = events
request_memory = 256
periodic_hold = MemoryUsage > RequestMemory
environment = JOBMEM_DIR=$ENV(PWD)/runs
arguments = run --run-id $(name) -- {PYTHON} grow.py $(growth)
"""
SCRIPT = """
condor_submit name=fits growth='0 6' job -queue 2
condor_submit name=large growth='10 100' job -queue 1
condor_submit name=late growth='0 100' allowed_execute_duration=15 job -queue 1
condor_submit name=homeless growth='5 20' job -a environment=XDG_STATE_HOME=/nonexistent \\
    -a should_transfer_files=YES -a transfer_input_files=grow.py -a transfer_output_files=jobmem -queue 1
until [ -z "$(condor_q -constraint 'JobStatus != 5' -af ProcId)$(pgrep condor_starter)" ]; do sleep 1; done
"""


@pytest.fixture(scope="module")
def outcome():
    with open_folder() as folder:
        yield run_in_root(folder, "condor-pool", SCRIPT, {"job": SUBMIT})


def test_a_job_is_found_by_its_id_and_knows_its_limit(outcome):
    report = outcome.report("1.1")
    assert (report["run_id"], report["ending"], report["limit_bytes"]) == ("fits", "completed", 256 * MIB)
    assert {task["job_id"] for task in outcome.report("fits")["tasks"]} == {"1.0", "1.1"}


def test_a_job_held_for_memory(outcome):
    log, report = outcome.text("large.log"), outcome.report("large")
    assert "Job 2.0 was killed for memory" in log and "LEAK" in log
    assert (report["ending"], report["severity"]) == ("oom-kill", "critical")


def test_a_job_held_for_time(outcome):
    assert "Job 3.0 reached its time limit" in outcome.text("late.log")
    assert outcome.report("late")["ending"] == "timeout"


def test_a_job_with_no_home_gets_its_diagnosis_and_can_send_its_recording_back(outcome):
    assert re.search("LEAK|GROWING", outcome.text("homeless.log"))
    assert outcome.report(outcome.folder / "jobmem" / "homeless")["ending"] == "completed"
