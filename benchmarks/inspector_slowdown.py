"""How much more CPU time an allocation-heavy job that leaks takes itself, beside memray and py-spy.

Each run shares one core with a plain twin, so that both meet the same noise. The tools' own processes share
that core too, which is the worst case for the job's caches. Two runs of one program differ by more than
jobmem costs, so our processes are stopped and resumed, and the job is compared with itself. The inspector
saves up while it is stopped, which overstates its cost.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.support import JOBMEM, wait_for

# For each line of input, it prints its pace since the line before.
JOB = """
import json, select, sys, time
index = {str(number): [number] for number in range(100_000)}
print("PACE 0", flush=True)
kept, done, start = [], 0, time.process_time()
while True:
    rows = [{"id": n, "name": f"row {n}", "tags": [n, done], "blob": bytes(600 + n)} for n in range(200)]
    text = json.dumps([row["name"] for row in rows]).split(",")
    done += 1
    if done % 100 == 0:
        kept.append(b"x" * 30_000)
    if select.select([0], [], [], 0)[0]:
        if not sys.stdin.readline():
            break
        print("PACE", done / (time.process_time() - start), flush=True)
        done, start = 0, time.process_time()
"""
SPELL_SECONDS, PEER_SPELLS = 1, 5


def next_pace(job):
    return next(float(line[5:]) for line in job.stdout if line.startswith("PACE"))


@contextmanager
def on_one_core(*commands):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    core = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
    with ExitStack() as stack:
        jobs = [stack.enter_context(psutil.Popen([*core, *each], **pipes)) for each in commands]
        stack.callback(lambda: [job.communicate() for job in jobs])
        for job in jobs:
            next_pace(job)
        extra_time(*jobs)
        yield jobs


def extra_time(job, twin):
    """The job's CPU time for a step over its twin's, in the next spell."""
    time.sleep(SPELL_SECONDS)
    for each in (job, twin):
        print(file=each.stdin, flush=True)
    return next_pace(twin) / next_pace(job)


def with_jobmem(command, pairs):
    with on_one_core([JOBMEM, "run", "--", *command], command) as (job, twin):

        def helpers():
            found = [each for each in job.children(recursive=True) if each.name().startswith("jobmem-")]
            return len(found) == 2 and found

        ours = wait_for(helpers, "the recorder and the inspector")
        for _ in range(pairs):
            watched = extra_time(job, twin)
            for each in ours:
                each.suspend()
            alone = extra_time(job, twin)
            for each in ours:
                each.resume()
            yield watched / alone - 1


def with_peer(wrapped, command):
    with on_one_core(wrapped, command) as jobs:
        return statistics.mean(extra_time(*jobs) for _ in range(PEER_SPELLS)) - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=120)
    pairs = parser.parse_args().pairs
    with tempfile.TemporaryDirectory() as folder:
        # The hash seed changes how dictionaries collide, so twins share one.
        os.environ.update(JOBMEM_DIR=folder, PYTHONHASHSEED="1")
        (script := Path(folder, "job.py")).write_text(JOB)
        job = [sys.executable, script]
        py_spy = [Path(sys.executable).with_name("py-spy"), "record", "-o", f"{folder}/spy", "-f", "raw"]
        memray = [sys.executable, "-m", "memray", "run", "-q", "-f", "-o", f"{folder}/memray", script]
        print(f"{'Extra CPU time (target: 0.3%)':32}{'mean':>9}{'error':>8}")
        for title, measure in (
            ("jobmem", lambda: list(with_jobmem(job, pairs))),
            ("py-spy record", lambda: [with_peer([*py_spy, "--", *job], job) for _ in range(4)]),
            ("memray run", lambda: [with_peer(memray, job) for _ in range(2)]),
        ):
            shares = measure()
            error = 2 * statistics.stdev(shares) / len(shares) ** 0.5
            print(f"{title:32}{statistics.mean(shares):+9.2%}{error:8.2%}  {len(shares)} pairs", flush=True)


if __name__ == "__main__":
    main()
