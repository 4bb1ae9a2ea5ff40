"""Odd surroundings neither stop the job nor hide how it ended."""

import json
import os
import subprocess
import time

import pytest

import jobmem as api
from jobmem_exporter.recording.summary import summarise
from tests.slurm.wrapped import rows, started
from tests.support import JOBMEM, jobmem, wait_for


def test_a_full_pipe_for_errors_does_not_keep_the_job_from_ending():
    unread, errors = os.pipe()
    fill = "head -c 65536 /dev/zero >&2; exit 3"
    assert subprocess.run([JOBMEM, "run", "--", "sh", "-c", fill], stderr=errors, timeout=120).returncode == 3
    os.close(unread)
    os.close(errors)


def test_as_many_arguments_as_start_unwrapped():
    words = [*(f"data/img_{number:06}.jpg" for number in range(50_000)), "", "3:a", "\U0001f600" * 30_000]
    result = jobmem("run", "--", "printf", "%s\\n", *words)
    assert result.stdout.split("\n")[:-1] == words


def test_a_deleted_working_folder_costs_only_the_recording(tmp_path):
    script = f"mkdir gone; cd gone; rmdir ../gone; JOBMEM_DIR=runs exec {JOBMEM} run -- sh -c 'echo ran'"
    result = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "ran\n")
    assert "cannot write the recording" in result.stderr


def test_a_kill_before_the_recorder_is_up_is_named(limited):
    hog = ["dd", "if=/dev/zero", "of=/dev/null", "bs=2G", "count=1"]
    subprocess.run([*limited, JOBMEM, "run", "--", *hog])
    assert api.load().tasks[0].ending == "oom-kill"


@pytest.mark.xdist_group("lab")  # Its file in /dev/shm shows in other tests' readings.
def test_a_kill_that_takes_jobmem_too_is_named(limited):
    """Files in /dev/shm belong to no process, so the kernel goes on killing until nobody is left."""
    path = f"/dev/shm/jobmem-test-{os.getpid()}"
    fill = f"while head -c 2M /dev/zero >>{path}; do sleep 0.03; done"
    try:
        subprocess.run([*limited, JOBMEM, "run", "--", "sh", "-c", fill])
    finally:
        os.unlink(path)
    assert api.load().tasks[0].ending == "oom-kill"


def test_a_renamed_run_is_listed_by_its_new_name_and_an_empty_one_can_be_cleaned(runs_folder):
    jobmem("run", "--run-id=old", "--", "true")
    (runs_folder / "old").rename(runs_folder / "new")
    assert [run["run_id"] for run in json.loads(jobmem("list", "--json").stdout)] == ["new"]
    for path in runs_folder.glob("new/*.jsonl"):
        path.write_text("")
    jobmem("clean", "new")
    assert not list(runs_folder.iterdir())


@pytest.mark.parametrize(("silent_seconds", "ending"), [(500, "running"), (700, "unknown")])
def test_from_another_node_a_job_with_a_long_interval_is_still_running(runs_folder, silent_seconds, ending):
    with started("input()", "--interval=600"):
        wait_for(lambda: rows(runs_folder), "a row")
        [path] = runs_folder.glob("*/local.*.????????????.jsonl")
        copy = runs_folder / "copy.jsonl"
        copy.write_text(path.read_text().replace('"boot":"', '"boot":"another'))
    os.utime(copy, (time.time() - silent_seconds,) * 2)
    assert summarise(str(copy)).ending == ending
