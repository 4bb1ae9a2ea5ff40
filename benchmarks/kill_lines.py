"""The line that a report gives for a kill, over 50 tasks of srun that run out of memory at varied speeds.

With --yama the same cluster runs in the virtual machine, whose kernel has Yama. It is emulated, and about 25
times slower, so there the jobs are smaller and work for longer before their fatal rise.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jobmem
from tests.support import ROOT
from tests.support.lab import cluster

# Before the fatal rise it allocates and computes at other lines, and in a loop also between its steps.
JOB = """
import mmap, os, sys, threading, time
kind, seconds, room = sys.argv[1], float(sys.argv[2]), int(sys.argv[3]) << 20
rounds = int(sys.argv[4])
def compute(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(500))
def at_once():
    return b"x" * (4 * room)  # at_once
def in_steps(pause):
    kept, start = [], time.monotonic()
    while True:
        kept.append(b"x" * (room // 40))  # in_steps
        pause(max(0, start + seconds * len(kept) / 40 - time.monotonic()))
def small_objects():
    kept = []
    while True:
        kept.append([len(kept), str(len(kept))])  # small_objects
def work():
    for _ in range(rounds):
        scratch = bytearray(b"x") * (room // 10)
        compute(0.01)
        time.sleep(0.3)
    del scratch
    print(time.time(), os.getpid(), flush=True)
    {"at_once": at_once, "small_objects": small_objects, "computing": lambda: in_steps(compute)}.get(
        kind, lambda: in_steps(time.sleep)
    )()
if kind == "worker" and os.fork():
    os.wait()
elif kind == "thread":
    threading.Thread(target=work).start()
else:
    work()
"""
# It ends by killing its supervisor, which spares each job the analysis. That is done afterwards, all at once.
SCRIPT = """#!/bin/bash
[ ! -e attach ] || eval "$(cat attach)"
srun python -B job.py $(sed -n "$SLURM_ARRAY_TASK_ID p" cases)
sleep 1.5
kill -KILL $PPID
sleep 1
"""
STEPPING = ("waiting", "computing", "thread", "worker")
SECONDS = (0.1, 0.3, 0.6, 0.8, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0)
CASES = [(kind, seconds) for seconds in SECONDS for kind in (*STEPPING, "")]
CASES = [(kind or ("at_once", "small_objects")[n % 2], seconds) for n, (kind, seconds) in enumerate(CASES)]
# What is left of the limit when Python, srun and jobmem have started.
LIMIT_MIB, EMULATED_LIMIT_MIB, TAKEN_MIB, ADDED_MIB = 300, 120, 40, 64
# Rounds of work before the rise, of 0.3 s each. Emulation stretches the inspector's start to about 7 s.
ROUNDS, EMULATED_ROUNDS = 8, 36
LONG_SECONDS = 0.5


def run_jobs(out, options, limit_mib, rounds):
    count, wrapper = options.kills, ["jobmem", "sbatch", "--run-id", "kills"]
    with cluster(ACCOUNTING="0") as lab:
        folder = lab.folder()
        (folder / "job.py").write_text(JOB)
        cases = "".join(f"{kind} {seconds} {limit_mib - TAKEN_MIB} {rounds}\n" for kind, seconds in CASES)
        where = {"cwd": folder, "env": {"JOBMEM_DIR": folder / "runs"}, "timeout": 600}
        if options.attach:
            (folder / "attach").write_text(lab.run(*wrapper, "--attach", **where).stdout)
        (folder / "cases").write_text(cases)
        (folder / "job.sh").write_text(SCRIPT)
        chosen = ",".join(str(1 + n * len(CASES) // count) for n in range(count))
        # The wrapper adds to the request.
        submit, request_mib = (["sbatch"], limit_mib) if options.attach else (wrapper, limit_mib - ADDED_MIB)
        submit += ["--parsable", f"--array={chosen}%{options.at_once}", f"--mem={request_mib}M"]
        lab.wait(lab.run(*submit, "--output=%a.out", "job.sh", **where).stdout.strip(), 7200)
        subprocess.run(["cp", "-r", f"{folder}/.", out], check=True)


def score(out):
    outcomes = {True: [], False: []}
    os.environ["PATH"] = ""  # No sacct knows these jobs any more.
    for judged in jobmem.diagnose(jobmem.load(out / "runs/kills")).tasks:
        task = judged.task
        kind, _ = CASES[task.array_index - 1]
        began_at = float((out / f"{task.array_index}.out").read_text().split()[0])
        marker = "# in_steps" if kind in STEPPING else f"# {kind}"
        wanted = next(number for number, text in enumerate(JOB.splitlines(), 1) if text.endswith(marker))
        stack = next((each for each in judged.nodes[0].stacks if each.moment == "kill"), None)
        endings = (
            [each.time_s for each in task.tracks[0].inspection.endings] if task.tracks[0].inspection else []
        )
        rise_seconds = task.started_at + min(endings, default=task.seconds) - began_at
        line = next((f.line for f in reversed(stack.frames) if f.origin == "user"), None) if stack else None
        outcome = (
            "none" if not stack else "right" if line == wanted else "WRONG" if stack.sure else "last seen"
        )
        outcomes[rise_seconds >= LONG_SECONDS].append(outcome)
        if outcome != "right":
            print(f"  {kind}, a rise of {rise_seconds:.2f} s: {outcome}, line {line} for {wanted}")
    for is_long, title in (
        (True, "0.5 s or more (target: 9 in 10 right)"),
        (False, "shorter (target: none wrong)"),
    ):
        counts = ", ".join(
            f"{outcomes[is_long].count(each)} {each}" for each in ("right", "last seen", "WRONG", "none")
        )
        print(f"Rises of {title}: {counts}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--kills", type=int, default=len(CASES), choices=range(1, len(CASES) + 1), metavar="N"
    )
    parser.add_argument("--at-once", type=int, default=2, metavar="N")
    parser.add_argument("--attach", action="store_true", help="with no memory added for jobmem")
    parser.add_argument("--yama", choices=["0", "1"])
    parser.add_argument("--keep", type=Path, help="a folder for the recordings and logs")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        Path("/proc/sys/kernel/yama/ptrace_scope").write_text(arguments.yama)
        Path("/run/lock").mkdir(exist_ok=True)
        run_jobs(os.environ["OUT"], arguments, EMULATED_LIMIT_MIB, EMULATED_ROUNDS)
        return
    with tempfile.TemporaryDirectory() as folder:
        out = arguments.keep or Path(folder)
        out.mkdir(exist_ok=True)
        if arguments.yama:
            guest = [sys.executable, "-m", "benchmarks.kill_lines", "--inside", *sys.argv[1:]]
            variables = os.environ | {"OUT": str(out), "VM_TIMEOUT": "7200"}
            subprocess.run(
                [ROOT / "tests/lab/cgroup2-vm", *guest], env=variables, stdin=subprocess.DEVNULL, check=True
            )
        else:
            run_jobs(out, arguments, LIMIT_MIB, ROUNDS)
        score(out)


if __name__ == "__main__":
    main()
