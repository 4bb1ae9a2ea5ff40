"""What the supervisor and the recorder decide once the job is over."""

import json
import signal
import subprocess
import sys
import time

import pytest

from jobmem_exporter import launch
from jobmem_exporter.base.units import MIB
from jobmem_exporter.recording.header import Header
from jobmem_slurm.common import headroom
from jobmem_slurm.common.handover import Summary
from jobmem_slurm.common.plan import Plan
from jobmem_slurm.supervisor import final_report, signals
from tests.slurm.wrapped import more_rows, recorder_of, started
from tests.support import wait_for

# Stands as a supervisor that ends its job's leftovers, and prints who then lives.
LEFTOVERS = """
import json, os, subprocess, sys
from types import SimpleNamespace
from jobmem_slurm.recorder.scopes.job_scope import WholeJob
waits = "import sys; open('/proc/self/comm', 'w').write(sys.argv[1]); print(flush=True); sys.stdin.read()"
children = [
    subprocess.Popen([sys.executable, "-c", waits, *words], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    for words in json.loads(sys.argv[1])
]
for child in children:
    child.stdout.readline()
WholeJob.end_leftovers(SimpleNamespace(_supervisor_pid=os.getpid()))
for child in children:
    child.communicate()
print([child.returncode for child in children])
"""


@pytest.mark.parametrize(("later_seconds", "asked"), [(119, True), (121, False)])
def test_a_request_to_stop_explains_only_an_end_that_follows_soon(monkeypatch, later_seconds, asked):
    monkeypatch.setattr(signals, "Witness", lambda: None)
    relay, now = signals.Relay(0), time.monotonic()
    relay._note_requests([signal.SIGUSR1])
    assert not relay.asked_to_stop
    monkeypatch.setattr(time, "monotonic", lambda: now)
    relay._note_requests([signal.SIGTERM])
    monkeypatch.setattr(time, "monotonic", lambda: now + later_seconds)
    assert relay.asked_to_stop == asked


@pytest.mark.parametrize("scheduler", [None, "slurm"])
@pytest.mark.parametrize(
    ("free_mib", "patience_seconds", "seconds_left", "reason"),
    [
        (79, 60, None, "needs more memory than is left"),
        (500, 60, 600, "was too near the time limit"),
        (500, 0.001, None, "ran out of time"),
        (500, 60, None, "failed or was stopped"),  # There is no recording.
    ],
)
def test_a_missing_analysis_is_explained(
    tmp_path, monkeypatch, scheduler, free_mib, patience_seconds, seconds_left, reason
):
    said = []
    monkeypatch.setattr(final_report, "say", said.append)
    monkeypatch.setattr(headroom.Headroom, "fill", lambda _: headroom.Fill(0, free_mib * MIB))
    monkeypatch.setattr(final_report, "_BEFORE_TIME_LIMIT_SECONDS", 600)
    for name in ("_DEADLINE_SECONDS", "_SCHEDULED_DEADLINE_SECONDS"):
        monkeypatch.setattr(final_report, name, patience_seconds)
    now = time.time()
    header = Header("fit", "a", "n1", now, "command", "python", scheduler, scheduler and "7")
    header = header._replace(deadline_at=seconds_left and now + seconds_left)
    plan = Plan(header, str(tmp_path / "fit"), 0, "")
    final_report.deliver(plan, Summary("completed", 30, MIB, None, "n1", "a", True), [], 30)
    assert len(said) == (2 if scheduler else 1)
    assert f"The analysis {reason}" in said[-1] and said[0].endswith("Report: jobmem report fit")


def test_a_leftover_is_spared_for_naming_our_launcher_and_not_for_a_name_like_ours():
    words = [["python"], ["jobmem-mine"], ["jobmem-recorder", launch.__file__], ["srun", launch.__file__]]
    output = subprocess.check_output([sys.executable, "-c", LEFTOVERS, json.dumps(words)])
    assert json.loads(output) == [-signal.SIGKILL, -signal.SIGKILL, 0, 0]


def test_a_recorder_that_is_seconds_late_is_waited_for(runs_folder):
    with started("import sys; sys.stdin.read()") as job:
        more_rows(runs_folder)
        recorder = recorder_of(job)
        recorder.suspend()
        job.stdin.close()
        wait_for(lambda: recorder.parent().children() == [recorder], "the supervisor to see the end")
        time.sleep(5)
        recorder.resume()
        errors = job.stderr.read()
    assert "completed" in errors and "stopped answering" not in errors
