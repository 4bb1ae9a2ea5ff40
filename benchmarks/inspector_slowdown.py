"""How much more CPU time an allocation-heavy job that leaks takes itself, beside memray and py-spy.

Each run shares one core with a plain twin, so that both meet the same noise. The tools' own processes share
that core too, which is the worst case for the job's caches.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import JOBMEM

# The twins meet before they start the clock, so that they run over the same stretch of time.
JOB = """
import json, os, sys, time
index = {str(number): [number] for number in range(100_000)}
print(flush=True)
input()
kept, start = [], time.process_time()
for step in range(int(sys.argv[1])):
    rows = [{"id": n, "name": f"row {n}", "tags": [n, step], "blob": bytes(600 + n)} for n in range(200)]
    text = json.dumps([row["name"] for row in rows]).split(",")
    if step % 20 == 0:
        kept.append(b"x" * 30_000)
print("CPU", time.process_time() - start, flush=True)
input()
"""


def extra_share(command, twin, seed, folder):
    # The hash seed changes how dictionaries collide, so a pair shares one.
    variables = os.environ | {"JOBMEM_DIR": folder, "PYTHONHASHSEED": str(seed + 1)}
    options = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
        "text": True,
    }
    core = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
    jobs = [subprocess.Popen([*core, *each], env=variables, **options) for each in (command, twin)]
    for job in jobs:
        next(line for line in job.stdout if line == "\n")
    for job in jobs:
        print(file=job.stdin, flush=True)
    changed, plain = (next(float(line[4:]) for line in job.stdout if line.startswith("CPU")) for job in jobs)
    for job in jobs:
        job.communicate("\n")
    return changed / plain - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--pairs", type=int, default=12)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "job.py")
        script.write_text(JOB)
        job, short = ([sys.executable, script, str(arguments.steps // part)] for part in (1, 10))
        py_spy = [
            Path(sys.executable).with_name("py-spy"),
            "record",
            "-o",
            f"{folder}/spy",
            "-f",
            "raw",
            "--",
        ]
        # memray writes every allocation to disk, so it gets a shorter job.
        memray = [sys.executable, "-m", "memray", "run", "-q", "-f", "-o", f"{folder}/memray", *short[1:]]
        print(f"{'Extra CPU time (target: 0.3%)':32}{'mean':>8}{'error':>8}")
        for title, command, twin, pairs in (
            ("The same job again", job, job, arguments.pairs),
            ("jobmem", [JOBMEM, "run", "--", *job], job, arguments.pairs),
            ("py-spy record", [*py_spy, *job], job, 3),
            ("memray run", memray, short, 3),
        ):
            shares = [extra_share(command, twin, seed, folder) for seed in range(pairs)]
            error = 2 * statistics.stdev(shares) / pairs**0.5
            print(f"{title:32}{statistics.mean(shares):+8.2%}{error:8.2%}  over {pairs} pairs", flush=True)


if __name__ == "__main__":
    main()
