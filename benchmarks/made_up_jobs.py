"""Real processes in real cgroups, laid out as Slurm would beneath this process's own. Needs root."""

import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from jobmem_exporter.sources.cgroup import cgroup_of
from tests.support import wait_for

NOBODY = 65534


class Jobs:
    def __init__(self, top, program):
        self._top, self._program = top, program
        self._running = {}

    def start(self, job_id, processes, busy_seconds):
        job = self._top / f"job_{job_id}"
        for step in ("step_batch", "step_extern"):
            (job / step / "task_0").mkdir(parents=True)
        members = job / "step_batch" / "task_0" / "cgroup.procs"
        script = 'echo $$ > "$0" && exec setpriv --reuid "$@"'
        command = ["sh", "-c", script, members, NOBODY, self._program, processes, busy_seconds]
        self._running[job_id] = subprocess.Popen(list(map(str, command)), start_new_session=True), members
        wait_for(lambda: len(members.read_text().split()) == processes, "the job's processes")

    def end(self, job_id):
        process, members = self._running.pop(job_id)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        wait_for(lambda: not members.read_text(), "the job's processes to end")
        _remove(self._top / f"job_{job_id}")

    def end_all(self):
        for job_id in list(self._running):
            self.end(job_id)


def _remove(top):
    for folder, _, _ in os.walk(top, topdown=False):
        os.rmdir(folder)


@contextmanager
def busy_program():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        program = Path(folder) / "busy_job"
        subprocess.run(["gcc", "-o", program, Path(__file__).with_name("busy_job.c")], check=True)
        yield program


@contextmanager
def made_up_jobs():
    own = cgroup_of(os.getpid())
    if os.geteuid() != 0 or not own:
        raise SystemExit("needs root and a memory cgroup")
    home = Path(own.path) / f"jobmem-benchmark-{os.getpid()}"
    top = home / (f"slurm/uid_{NOBODY}" if own.version == 1 else "slurmstepd.scope")
    with ExitStack() as stack:
        program = stack.enter_context(busy_program())
        top.mkdir(parents=True)
        stack.callback(_remove, home)
        jobs = Jobs(top, program)
        stack.callback(jobs.end_all)
        yield jobs
