"""Jobs in the lab. A module submits all of its jobs at once, and each test waits for its own."""

import json
from dataclasses import dataclass
from pathlib import Path

from tests.support import WORKLOADS, wait_for
from tests.support.lab import Lab

# grow.py MIB_PER_SECOND SECONDS [VARIABLE VALUE]: grows by the clock, if the variable has that value.
GROW = """
import os, signal, sys, time
mib_per_second, seconds = map(float, sys.argv[1:3])
if len(sys.argv) > 3 and os.environ[sys.argv[3]] != sys.argv[4]:
    mib_per_second = 0
if os.environ.get("SAVE"):
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit(print("saved", flush=True)))
kept, start = [b"x" * (8 << 20)], time.monotonic()
while (age := time.monotonic() - start) < seconds:
    while len(kept) < age * mib_per_second * 8:
        kept.append(b"x" * (1 << 17))
    time.sleep(0.05)
"""


@dataclass
class Job:
    lab: Lab
    folder: Path
    id: str
    stderr: str

    def run(self, *command, **options):
        return self.lab.run(*command, cwd=self.folder, env={"JOBMEM_DIR": self.folder / "runs"}, **options)

    def wait(self):
        return self.lab.wait(self.id, 400)

    def start_again(self):
        """Slurm holds a requeued job back for two minutes."""
        wait_for(lambda: self.lab.states(self.id) == ["PENDING"], f"job {self.id} to be requeued", 200)
        self.run("scontrol", "update", f"job={self.id}", "StartTime=now+2")

    def log(self, name="out"):
        path = self.folder / name
        return path.read_text(errors="replace") if path.exists() else ""

    def wait_for(self, text):
        wait_for(lambda: text in self.log(), f"{text!r} in the log of job {self.id}", 200)

    def report(self, target=None):
        return json.loads(self.run("jobmem", "report", "--json", "--", target or self.id).stdout)

    def steps(self):
        """Slurm's record: state and exit code by step name, with the job itself under its own name."""

        def read():
            lines = self.run(
                "sacct", "-nP", "-j", self.id, "-o", "JobName,State,ExitCode"
            ).stdout.splitlines()
            found = [tuple(line.split("|")) for line in lines]
            over = len(found) > 1 and {state for _, state, _ in found}.isdisjoint({"PENDING", "RUNNING"})
            # A step may reach slurmdbd before its job does, which until then is listed as "allocation".
            return found if over and all(name != "allocation" for name, _, _ in found) else None

        return wait_for(read, f"the accounting of job {self.id}")


def submit(lab, *arguments, script=None, wrapped=True, files=None, env=None, **options):
    """`script` is saved as job.sh, under `#!/bin/bash` unless it has a first line of its own."""
    folder = lab.folder()
    texts = {"grow.py": GROW, **(files or {})}
    if script is not None:
        texts["job.sh"] = script if script.startswith("#!") else f"#!/bin/bash\n{script}\n"
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    result = lab.run(
        *["jobmem"] * wrapped,
        *("sbatch", "--parsable", "--output=out", "--open-mode=append", *arguments),
        cwd=folder,
        env={"JOBMEM_DIR": folder / "runs", "W": WORKLOADS, "OPENBLAS_NUM_THREADS": 1, **(env or {})},
        **options,
    )
    return Job(lab, folder, result.stdout.strip(), result.stderr)
