"""One drill: kill a wrapped job at a random moment, and see what its recording lost."""

import os
import random
import signal
import time
from contextlib import suppress

import psutil

import jobmem
from tests.slurm.wrapped import gone, recorder_of, started
from tests.support import wait_for

INTERVAL_SECONDS = 0.1
VICTIMS = ("job", "supervisor", "group", "all")
GROWS = """
    import os, time
    print(os.getpid(), flush=True)
    kept = []
    while len(kept) < 20_000:
        kept.append(b"x" * 10_000)
        time.sleep(0.01)
"""


def kill_one(number, runs_folder):
    """Returns how many written rows are not read back, and the seconds that went unrecorded."""
    victim, run_id = VICTIMS[number % len(VICTIMS)], f"kill-{number}"
    with started(GROWS, "--run-id", run_id, "--interval", str(INTERVAL_SECONDS)) as supervisor:
        job, recorder = psutil.Process(int(supervisor.stdout.readline())), recorder_of(supervisor)
        (path,) = wait_for(lambda: list((runs_folder / run_id).glob("*.jsonl")), "the recording")
        wait_for(lambda: path.read_bytes().count(b"\n") > 1, "its first row")
        time.sleep(random.Random(number).uniform(0, 0.6))
        written, killed_at = path.read_bytes().count(b"\n") - 1, time.time()
        if victim == "job":
            job.kill()
        elif victim == "supervisor":
            supervisor.kill()
        else:
            os.killpg(supervisor.pid, signal.SIGKILL)
        if victim == "all":
            with suppress(psutil.NoSuchProcess):
                recorder.kill()
        assert supervisor.wait() == -signal.SIGKILL
        wait_for(lambda: gone(job) and gone(recorder), "everyone to go")
    run = jobmem.load(run_id)
    assert jobmem.diagnose(run).ending in ("failed", "unknown")
    return max(0, written - len(run.job)), killed_at - run.tasks[0].started_at - run.tasks[0].seconds
