"""Runs each example workload live, faulty and fixed, and checks the diagnosis and its rate.

The independent rate is the straight-line slope of a plain sweep of `smaps_rollup`, or of the sizes of the
open files in /dev/shm. $TORCH_PYTHON has torch, tensorpack and augraphy 8.2.4, and $AUGRAPHY_FIXED names a
folder with augraphy 8.2.6. Arguments select workloads by name.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import jobmem
from jobmem_exporter.base.units import size_rate

WORKLOADS = Path(__file__).parent.parent / "examples" / "workloads"
JOBMEM = Path(sys.executable).with_name("jobmem")


class Case(NamedTuple):
    arguments: str
    verdict: str
    resource: str | None = None
    role: str | None = None
    torch: bool = False
    path_variable: str | None = None


FAULTY = [
    Case("worker_accumulator.py", "leak", "anon", "worker"),
    Case("dataloader_accumulator.py --seconds 60", "leak", "anon", "worker", torch=True),
    Case("eval_results.py", "leak", "anon", "main"),
    Case("native_error_path.py", "leak", "anon", "main"),
    Case("prefetch_queue.py", "levelled-off", "anon", "worker"),
    Case("dataflow_prefetch.py --seconds 40", "levelled-off", "anon", "worker", torch=True),
    Case("page_cache_reader.py", "stable"),
    Case("shm_growth.py --mapped", "leak", "shmem", "worker"),
    Case("shm_kept_batches.py", "leak", "shmem", "main", torch=True),
]
CASES = [
    *FAULTY,
    *(Case(f"{case.arguments} --fixed", "stable", torch=case.torch) for case in FAULTY),
    Case("eval_results.py --narrow", "leak", "anon", "main"),
    Case("dataloader_accumulator.py --seconds 60", "stable", torch=True, path_variable="AUGRAPHY_FIXED"),
]


def swept_bytes(supervisor, resource):
    total, files = 0, {}
    for process in supervisor.children(recursive=True):
        if process.name().startswith("jobmem-"):
            continue
        if resource == "anon":
            lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
            total += sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss_Anon:"))
        else:
            for link in Path(f"/proc/{process.pid}/fd").iterdir():
                if os.readlink(link).startswith("/dev/shm/"):
                    files[link.stat().st_ino] = link.stat().st_blocks * 512
    return total + sum(files.values())


def check(number, case):
    python = os.environ.get("TORCH_PYTHON") if case.torch else sys.executable
    if not python or (case.path_variable and case.path_variable not in os.environ):
        return None, f"skipped  {case.arguments}: set {case.path_variable if python else 'TORCH_PYTHON'}"
    script, *options = case.arguments.split()
    command = [JOBMEM, "run", "--run-id", f"case-{number}", "--", python, WORKLOADS / script, *options]
    environment = os.environ | ({"PYTHONPATH": os.environ[case.path_variable]} if case.path_variable else {})
    supervisor = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment)
    readings = []
    while case.verdict == "leak" and supervisor.poll() is None:
        try:
            readings.append((time.time(), swept_bytes(supervisor, case.resource)))
        except (OSError, psutil.Error):
            continue
        time.sleep(1)
    status = supervisor.wait()
    diagnosis = jobmem.diagnose(jobmem.load(f"case-{number}"))
    top = diagnosis.findings[0] if diagnosis.findings else None
    found = (diagnosis.verdict, top and top.resource, top.groups[0].role if top and top.groups else None)
    right = status == 0 and found == case[1:4]
    text = " ".join(filter(None, found)) if status == 0 else f"it failed with status {status}"
    if right and case.verdict == "leak":
        times, sizes = np.array(readings).T
        times -= diagnosis.run.tasks[0].started_at
        # The last half, less the shutdown, so that the window owes nothing to our own onset.
        late = (times > diagnosis.run.tasks[0].seconds / 2) & (times <= times[sizes.argmax()])
        rate = np.polyfit(times[late], sizes[late], 1)[0]
        right = abs(top.rate_per_second / rate - 1) <= 0.15
        text += f", {size_rate(top.rate_per_second)} against {size_rate(rate)}"
        text += f" ({top.rate_per_second / rate - 1:+.1%})"
    label = f"{case.arguments} with ${case.path_variable}" if case.path_variable else case.arguments
    return right, f"{'right' if right else 'WRONG':8} {label}: {text}"


def main():
    cases = [
        case for case in CASES if not sys.argv[1:] or any(name in case.arguments for name in sys.argv[1:])
    ]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        os.environ.setdefault("JOBMEM_DIR", scratch)
        results = []
        for right, line in pool.map(check, range(len(cases)), cases):
            print(line, flush=True)
            results.append(right)
    print(f"{results.count(True)} right, {results.count(False)} wrong (target: none, with rates within 15%)")


if __name__ == "__main__":
    main()
