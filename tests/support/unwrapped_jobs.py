"""Jobs whose owners never heard of jobmem, and what Slurm itself says became of them."""

import json
import sys
from typing import NamedTuple

from tests.support import wait_for

# work.py STEP...: =N keeps N MiB, ^N holds them for an instant, +R:S grows R MiB/s for S s, and S sleeps.
WORK = """
import sys, time
kept = []
for step in sys.argv[1:]:
    if step[0] == "=":
        kept.append(b"x" * (int(step[1:]) << 20))
    elif step[0] == "^":
        b"x" * (int(step[1:]) << 20)
    elif step[0] == "+":
        (rate, seconds), start, count = map(float, step[1:].split(":")), time.monotonic(), len(kept)
        while (age := time.monotonic() - start) < seconds:
            while len(kept) - count < age * rate * 4:
                kept.append(b"x" * (1 << 18))
            time.sleep(0.2)
    else:
        time.sleep(float(step))
"""
ENDINGS = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "OUT_OF_MEMORY": "oom-kill",
    "TIMEOUT": "timeout",
    "CANCELLED": "cancelled",
    "REQUEUED": "requeued",
}


class Accounted(NamedTuple):
    label: str
    ending: str
    ended_at: int


class Jobs:
    def __init__(self, lab, url):
        self.lab, self.url, self.folder = lab, url, lab.folder()
        (self.folder / "work.py").write_text(WORK)
        self.ids = {}

    def submit(self, name, script, *options):
        """In the script, `work` runs work.py. Each job may hold 200 MiB unless the options say otherwise."""
        wrap = f'--wrap=work() {{ {sys.executable} -IS work.py "$@"; }}; {script}'
        options = ["--parsable", "--mem=200M", "--time=30", f"--job-name={name}", *options, wrap]
        self.ids[name] = self.lab.run("sbatch", *options, cwd=self.folder).stdout.strip()

    def requeue(self, name):
        """Slurm would hold it back for two minutes."""
        job = self.ids[name]
        wait_for(lambda: (self.folder / f"{job}.began").exists(), f"job {job} to begin")
        self.lab.run("scontrol", "requeue", job)
        wait_for(lambda: self.lab.states(job) == ["PENDING"], f"job {job} to be requeued")
        self.lab.run("scontrol", "update", f"job={job}", "StartTime=now+2", user="root")

    def accounted(self, name, seconds=120):
        """Every attempt of every task, once sacct has them all as ended. It reads no step."""

        def read():
            command = "sacct", "-nPXD", "-j", self.ids[name], "-o", "JobID,State,End"
            lines = self.lab.run(*command, env={"SLURM_TIME_FORMAT": "%s"}).stdout.splitlines()
            rows = [line.split("|") for line in lines]
            over = rows and all(end.isdecimal() for *_, end in rows) and rows[-1][1] != "REQUEUED"
            return over and [Accounted(job, ENDINGS[state.split()[0]], int(end)) for job, state, end in rows]

        self.lab.wait(self.ids[name], seconds)
        return wait_for(read, f"the accounting of {name}")

    def jobmem(self, *arguments, url=True, **options):
        environment = {"OPENBLAS_NUM_THREADS": 1} | ({"JOBMEM_PROMETHEUS": self.url} if url else {})
        return self.lab.run("jobmem", *arguments, env=environment | options.pop("env", {}), **options).stdout

    def report(self, name, **options):
        return json.loads(self.jobmem("report", "--json", self.ids.get(name, name), **options))


def endings_in(report):
    return sorted((task["job_id"], task["ending"]) for task in report["tasks"])


def mails_about(site, label):
    """Slurm's own and the mail service's, not Alertmanager's."""
    return [
        mail | {"text": mail["parts"]["text/plain"]}
        for mail in site.mail()
        if not mail["subject"].startswith("Jobmem")
        and (f"Job_id={label} " in mail["subject"] or f"Job {label} " in mail["parts"]["text/plain"])
    ]
