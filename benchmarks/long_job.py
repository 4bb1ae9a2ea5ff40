"""A week-long recording: its size, what its report costs, how that scales, and `list` on 10,000 runs."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jobmem_exporter.base.units import MIB
from tests.support.recordings import record

JOBMEM = str(Path(sys.executable).with_name("jobmem"))
WEEK_SECONDS = 7 * 86400


def cost(*command):
    """The least CPU time of three runs, and the peak resident size."""
    runs = []
    for _ in range(3):
        # `time` is small, whereas a child of ours would inherit our own peak.
        done = subprocess.run(["/usr/bin/time", "-f", "%U %S %M", *command], capture_output=True, check=True)
        user, system, kib = map(float, done.stderr.split()[-3:])
        runs.append((user + system, kib * 1024 / MIB))
    return min(runs)


def job(processes):
    noise = random.Random(0)
    return lambda t: [8000, *(2000 + t / 100 + 50 * noise.random() for _ in range(processes - 1))]


def analysis_seconds(run_id):
    """Without the imports, which would hide how it scales."""
    import jobmem

    times = []
    for _ in range(3):
        start = time.process_time()
        str(jobmem.diagnose(jobmem.load(run_id)))
        times.append(time.process_time() - start)
    return min(times)


def main():
    with tempfile.TemporaryDirectory() as runs:
        os.environ["JOBMEM_DIR"] = runs
        megabytes = os.path.getsize(record(job(10), WEEK_SECONDS, "week")) / 1e6
        print(f"A week of 10 processes, read every second: {megabytes:.1f} MB (target 30)")
        imports, _ = cost(sys.executable, "-c", "import pandas, scipy")
        for name, options in (("text", []), ("HTML", ["--html", f"{runs}/week.html"])):
            seconds, mib = cost(JOBMEM, "report", "week", *options)
            print(
                f"  its {name} report: {seconds / imports:.1f} times the {imports:.2f} s of importing pandas"
                f" and scipy (target 5), {mib:.0f} MiB (500)"
            )
        for run_id, processes, seconds in (("base", 6, 400), ("processes", 60, 400), ("samples", 6, 4000)):
            record(job(processes), seconds, run_id, every=1, interval_seconds=1)
        base = analysis_seconds("base")
        for more in ("samples", "processes"):
            print(f"Ten times the {more}: {analysis_seconds(more) / base:.1f} times the time (target 12)")
        few, _ = cost(JOBMEM, "list")
        for number in range(10_000):
            record(job(1), 1, f"run-{number}")
        print(
            f"`jobmem list` with 10,000 runs: {cost(JOBMEM, 'list')[0]:.2f} s, against {few:.2f} s with 4;"
            f" with --all, {cost(JOBMEM, 'list', '--all')[0]:.2f} s"
        )


if __name__ == "__main__":
    main()
