"""The recorder, without the inspector, on a 2 GiB parent with 8 forks: its accuracy and its cost."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

import jobmem
from jobmem_exporter.base.units import MIB

BIN = Path(sys.executable).parent
JOB = [sys.executable, str(Path(__file__).with_name("forking_job.py"))]
SECONDS = 60
CASES = {
    "scattered copying": [],
    "sequential copying": ["--order", "sequential"],
    "workers replaced every 15 s": ["--life", "15"],
}


@contextmanager
def recorded(run_id, *options, prefix=()):
    """Yields the supervisor and the job's parent, once the workers are up."""
    command = [*prefix, BIN / "jobmem", "run", "--no-explain", "--run-id", run_id, "--interval", "1"]
    command += ["--", *JOB, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as supervisor:
        parent = psutil.Process(int(supervisor.stdout.readline()))
        time.sleep(2)
        yield psutil.Process(supervisor.pid), parent


def rollup_bytes(process, key):
    lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{key}:"))


def cpu_seconds(processes):
    return sum(int(Path(f"/proc/{each.pid}/schedstat").read_text().split()[0]) for each in processes) / 1e9


def ours(supervisor, parent):
    return [supervisor, *(child for child in supervisor.children() if child != parent)]


def accuracy(name, options):
    truths = []
    with recorded(name, *options) as (_, parent):
        end = time.time() + SECONDS - 6
        while (before := time.time()) < end:
            family = [parent, *parent.children()]
            try:
                total = sum(rollup_bytes(process, "Pss_Anon") for process in family)
            except (OSError, StopIteration):
                continue
            after = time.time()
            time.sleep(1.1)
            truths.append(((before + after) / 2, total, {process.pid for process in family}))
    run = jobmem.load(name)
    rows = run.job["time_s"].to_numpy()
    members = run.processes.groupby("time_s")["pid"].agg(set).reindex(rows)
    errors = []
    for at, total, pids in truths:
        at -= run.tasks[0].started_at
        after = int(np.searchsorted(rows, at))
        # Across a worker's exit or birth, two readings are of different jobs.
        if members.iloc[after - 1] == pids == members.iloc[after]:
            errors.append(abs(np.interp(at, rows, run.job["held_bytes"]) / total - 1))
    print(
        f"  {name}: {np.mean(errors):.2%} on average (target 2%), {max(errors):.2%} at worst (5%),"
        f" over {len(errors)} sweeps"
    )


def cost(name, *options, prefix=()):
    """CPU as a share of one core, from when the workers are up; all three tools watch the same job."""
    with (
        recorded(name, *options, prefix=prefix) as (supervisor, parent),
        tempfile.TemporaryDirectory() as logs,
    ):
        pid = str(parent.pid)
        commands = {
            "psrecord": [
                BIN / "psrecord",
                pid,
                "--include-children",
                "--interval",
                "1",
                "--log",
                f"{logs}/a",
            ],
            "mprof": [
                BIN / "mprof",
                "run",
                "--attach",
                "--include-children",
                "-T",
                "1",
                "-o",
                f"{logs}/b",
                pid,
            ],
        }
        peers = {tool: psutil.Popen(command, stdout=subprocess.DEVNULL) for tool, command in commands.items()}
        time.sleep(3)
        groups = {"jobmem": ours(supervisor, parent), **{tool: [peer] for tool, peer in peers.items()}}
        before, start = {tool: cpu_seconds(group) for tool, group in groups.items()}, time.monotonic()
        time.sleep(SECONDS - 8)
        spent = {
            tool: (cpu_seconds(g) - before[tool]) / (time.monotonic() - start) for tool, g in groups.items()
        }
        sizes = {tool: sum(rollup_bytes(each, "Pss") for each in group) for tool, group in groups.items()}
        for peer in peers.values():
            peer.kill()
            peer.wait()
    print(f"  {name}: " + ", ".join(f"{t} {spent[t]:.2%} and {sizes[t] / MIB:.1f} MiB" for t in spent))
    return spent["jobmem"] / spent["psrecord"]


def main():
    with tempfile.TemporaryDirectory() as runs:
        os.environ["JOBMEM_DIR"] = runs
        if "cost" not in sys.argv:
            print("Held memory against the sum of Pss_Anon:")
            for name, options in CASES.items():
                accuracy(name, options)
        if "accuracy" not in sys.argv:
            # The peers find a job's children by reading every process on the machine.
            print(f"The machine has {len(psutil.pids())} other processes.")
            print("Share of a core, and PSS, at one reading a second (target: 1% and 20 MiB):")
            print(f"  That is {cost('workers copying'):.2f} times psrecord's CPU (target: under 1)")
            # With no page copied there is no sampling, and at low priority there are no sweeps.
            ratio = cost("plain counters", "--copied", "0", prefix=("nice", "-n", "1"))
            print(f"  The plain counters cost {ratio:.2f} times psrecord's CPU (target 0.33)")


if __name__ == "__main__":
    main()
