"""What `--explain` costs an allocation-heavy job that leaks, beside memray.

The runs that are compared share one core at one time, so that they meet the same noise.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jobmem_slurm.inspector.environment import environment

# It leaks into a list, or out of Python's sight, which makes the probe search pandas and SciPy as well.
JOB = """
import _thread, ctypes, gc, json, sys, time
if "--thread" in sys.argv:
    _thread.start_new_thread(time.sleep, (1e6,))
import pandas, scipy.stats
malloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", ctypes.CDLL(None)))
index = {str(number): [number] for number in range(500_000)}
gc.collect()
gc.freeze()
kept, pause, last = [], 0, time.process_time()
for step in range(int(sys.argv[1])):
    rows = [{"id": n, "name": f"row {n}", "tags": [n, step], "blob": bytes(600 + n)} for n in range(200)]
    text = json.dumps([row["name"] for row in rows]).split(",")
    if step % 20 == 0:
        kept.append(b"x" * 30_000) if sys.argv[2] == "list" else ctypes.memset(malloc(30_000), 1, 30_000)
    now = time.process_time()
    pause, last = max(pause, now - last), now
print(json.dumps({"cpu": time.process_time(), "pause": pause}))
"""
CORES = sorted(os.sched_getaffinity(0))[:2]


def together(commands, core, **variables):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "env": os.environ | variables}
    jobs = [subprocess.Popen(["taskset", "-c", str(core), *each], **options) for each in commands]
    return [json.loads(job.communicate()[0]) for job in jobs]


def start_up_seconds(variables):
    def once():
        return sum(
            os.wait4(os.spawnve(os.P_NOWAIT, sys.executable, [sys.executable, "-c", ""], variables), 0)[2][:2]
        )

    return statistics.median(once() for _ in range(40))


def compare(job, other, seed):
    """The figures of both, and the CPU seconds that the looks took."""
    with tempfile.TemporaryDirectory() as folder:
        # The hash seed changes how dictionaries collide, so a pair shares one.
        variables = {"JOBMEM_DIR": folder, "PYTHONHASHSEED": str(seed + 1)}
        plain, changed = together([job, other], CORES[seed % len(CORES)], **variables)
        looks = [
            json.loads(line) for path in Path(folder).glob("*/*.probe.*-*.jsonl") for line in path.open()
        ]
    return plain, changed, sum(look.get("cpu_microseconds", 0) for look in looks) / 1e6


def show(title, job, other, count):
    pairs = []
    with ThreadPoolExecutor(len(CORES)) as pool:
        for first in range(0, count, len(CORES)):
            pairs += pool.map(lambda seed: compare(job, other, seed), range(count)[first:][: len(CORES)])
    extra = [changed["cpu"] / plain["cpu"] - 1 for plain, changed, _ in pairs]
    print(
        f"{title:26}{statistics.median(plain['cpu'] for plain, _, _ in pairs):6.0f} s"
        f"{statistics.median(extra):+9.1%}{min(extra):+9.1%}{max(extra):+9.1%}"
        f"{statistics.median(looks / plain['cpu'] for plain, _, looks in pairs):8.1%}"
        f"{max(changed['pause'] for _, changed, _ in pairs) * 1e3:6.0f} ms",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--pairs", type=int, default=4)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # An installed jobmem has its bytecode, which a checkout may lack.
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=folder)
        script = Path(folder, "job.py")
        script.write_text(JOB)
        explain = [sys.executable, "-m", "jobmem", "run", "--explain", "--"]
        job, native = ([sys.executable, script, str(arguments.steps), leak] for leak in ("list", "malloc"))
        compare(*([*prefix, sys.executable, script, "1", "list"] for prefix in ([], explain)), seed=0)
        print("Extra CPU (target: 2%) and longest pause (target: 50 ms)")
        print(f"{'':26}{'alone':>8}{'median':>9}{'least':>9}{'most':>9}{'looks':>8}{'pause':>9}")
        show("The same job again", job, job, arguments.pairs)
        # glibc's malloc takes locks only once a process has a second thread.
        for threads, more in (("one thread", []), ("two threads", ["--thread"])):
            for leak, plain in (("list", [*job, *more]), ("malloc", [*native, *more])):
                show(f"{leak} leak, {threads}", plain, [*explain, *plain], arguments.pairs)
        # memray writes every allocation to disk, so it gets a shorter job.
        short = [script, str(arguments.steps // 10), "list"]
        memray = [sys.executable, "-m", "memray", "run", "-q", "-o", Path(folder, "memray.bin"), *short]
        show("memray", [sys.executable, *short], memray, 1)
        hook = start_up_seconds(os.environ | environment(os.environ, folder)) - start_up_seconds(os.environ)
    print(f"Start-up: {hook * 1e3:+.0f} ms for each Python")


if __name__ == "__main__":
    main()
