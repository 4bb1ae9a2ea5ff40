"""What recording a job of many processes costs, from its first moment, beside psrecord. Needs gcc.

As root the job runs twice, with its totals from its processes and from a cgroup of its own.
"""

import argparse
import os
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import psutil

import jobmem
from benchmarks.made_up_jobs import busy_program
from benchmarks.recorder import BIN, cpu_seconds, rollup_bytes
from jobmem_exporter.base.units import MIB
from jobmem_exporter.sources.cgroup import cgroup_of
from tests.support import wait_for

FIRST_SECONDS = 30


@contextmanager
def own_cgroup():
    """Yields the words that start a command in it."""
    folder = Path(cgroup_of(os.getpid()).path) / f"jobmem-benchmark-{os.getpid()}"
    folder.mkdir()
    try:
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', folder / "cgroup.procs"]
    finally:
        wait_for(lambda: not (folder / "cgroup.procs").read_text(), "the job's processes to end")
        folder.rmdir()


def measure(program, processes, prefix, options, scratch):
    """Returns the later share of a core, and the memory."""
    run_id, started = f"crowd-{time.time_ns()}", time.monotonic()
    command = [*prefix, BIN / "jobmem", "run", "--run-id", run_id]
    command += [*([] if options.inspector else ["--no-explain"]), "--", program]
    with psutil.Popen([*command, str(processes), str(options.busy)], stderr=subprocess.DEVNULL) as supervisor:
        (parent,) = wait_for(
            lambda: [c for c in supervisor.children() if c.name() == program.name], "the job"
        )
        watch = [BIN / "psrecord", str(parent.pid), "--include-children", "--interval", "1"]
        peer = psutil.Popen([*watch, "--log", f"{scratch}/log"], stdout=subprocess.DEVNULL)
        try:
            time.sleep(started + FIRST_SECONDS - time.monotonic())
            helpers = [each for each in supervisor.children() if each != parent]
            ours = [supervisor, *helpers, *(child for each in helpers for child in each.children())]
            first, peers_first = cpu_seconds(ours), cpu_seconds([peer])
            time.sleep(options.seconds)
            later = (cpu_seconds(ours) - first) / options.seconds
            peers = (cpu_seconds([peer]) - peers_first) / options.seconds
            size_bytes = sum(rollup_bytes(each, "Pss") for each in ours)
        finally:
            peer.kill()
            peer.wait()
            parent.send_signal(signal.SIGTERM)
    job = jobmem.load(run_id).job
    assert job["processes"].max() == processes, f"the recorder saw {job['processes'].max()} processes"
    print(
        f"  {processes:,} processes: {first / FIRST_SECONDS:.2%} of a core in the first {FIRST_SECONDS} s,"
        f" start-up included, then {later:.2%} (target 2%), which is {later / peers:.2f} of psrecord's;"
        f" {size_bytes / MIB:.0f} MiB; a row every {np.median(np.diff(job['time_s'])[-8:]):.1f} s",
        flush=True,
    )
    return np.array([later, size_bytes])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=30, help="to measure for after the first 30")
    parser.add_argument("--busy", type=int, default=10, help="seconds between allocations; 0: idle")
    parser.add_argument("--inspector", action="store_true", help="run it too, as is the default for a job")
    parser.add_argument("--quick", action="store_true", help="leave out the smaller job and the cgroup")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, busy_program() as program:
        os.environ["JOBMEM_DIR"] = scratch
        for contained in (False, True) if os.geteuid() == 0 and not options.quick else (False,):
            print(f"Totals from {'a cgroup' if contained else 'processes'}:")
            with own_cgroup() if contained else nullcontext([]) as prefix:
                large = measure(program, options.processes, prefix, options, scratch)
                if not (options.quick or contained):
                    cpu, memory = large / measure(program, options.processes // 10, prefix, options, scratch)
                    print(f"  Ten times the processes: {cpu:.1f} times the CPU, {memory:.1f} the memory (12)")


if __name__ == "__main__":
    main()
