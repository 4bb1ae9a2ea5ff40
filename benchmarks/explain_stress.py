"""Probes jobs with threads, forks, asyncio and DataLoaders without rest, and compares their results.

Each job also checks at every step that an object dies at once when it is dropped, and that a sleep in C
runs its length. $TORCH_PYTHON has torch. Other interpreters to use are given as arguments.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from jobmem_slurm.inspector.environment import environment
from jobmem_slurm.inspector.probe import log_suffix
from jobmem_slurm.inspector.probe_signal import find_listener, ring

JOB = Path(__file__).with_name("explain_stress_job.py")
TOKEN = 1
HANG_SECONDS = 300


def answers(folder):
    lines = [line for path in folder.glob("*-*.jsonl") for line in path.read_bytes().splitlines()]
    return sum(b'"growers"' in line for line in lines), sum(b'"error"' in line for line in lines)


def probe(command):
    """The job's output and status, with the number of looks that it had and of those that failed."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / f"node{log_suffix(TOKEN)}").touch()
        variables = os.environ | environment(os.environ, name)
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        job = psutil.Popen(command, env=variables, start_new_session=True, **output)
        deadline, asks = time.monotonic() + HANG_SECONDS, 0
        while job.poll() is None:
            if time.monotonic() > deadline:
                os.killpg(job.pid, signal.SIGKILL)
            for pid in (job.pid, *children(job.pid)):
                if thread := find_listener(pid):
                    asks += 1
                    ring(pid, thread, TOKEN, asks)
            time.sleep(0.03)
        return (job.communicate()[0], job.returncode), *answers(folder)


def children(pid):
    try:
        return [child.pid for child in psutil.Process(pid).children()]
    except psutil.Error:
        return []


def stress(kind, pythons, probes):
    expected = subprocess.run([pythons[0], JOB, kind], capture_output=True, check=True).stdout, 0
    looks = faults = jobs = 0
    while looks < probes:
        python = pythons[jobs % len(pythons)]
        result, more, failed = probe([python, JOB, kind])
        if result != expected or failed:
            print(f"{kind}: {python} gave {result} and {failed} failed looks", flush=True)
        looks, faults, jobs = looks + more, faults + (result != expected), jobs + 1
    print(f"{kind:12}{looks:6} probes of {jobs:3} jobs, {faults} went wrong", flush=True)
    return looks, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=[sys.executable])
    parser.add_argument("--probes", type=int, default=5000)
    arguments = parser.parse_args()
    plans = dict.fromkeys(("plain", "threads", "forks", "asyncio"), arguments.pythons)
    plans["dataloader"] = [os.environ["TORCH_PYTHON"]]
    with ThreadPoolExecutor(len(plans)) as pool:
        results = list(pool.map(lambda kind: stress(kind, plans[kind], arguments.probes / len(plans)), plans))
    looks, faults = map(sum, zip(*results, strict=True))
    print(f"{looks} probes: {faults} crashes, hangs or changed results (target: 0 in 5,000)")


if __name__ == "__main__":
    main()
