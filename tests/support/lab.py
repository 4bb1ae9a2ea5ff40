"""A real Slurm cluster on this machine: hosts head, n1 and n2, and the accounts alice and bob.

Tests ask for the `lab` fixture; benchmarks write `with cluster() as lab`.
"""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import ROOT, wait_for

SCRIPTS = ROOT / "tests" / "lab"
HOMES = Path("/run/slurm-lab/home")
LOCK = "/run/lock/jobmem-lab"
PACKAGE_OF_PROGRAM = {
    "slurmctld": "slurm-wlm",
    "slurmdbd": "slurmdbd",
    "munged": "munge",
    "mariadbd": "mariadb-server",
    "ip": "iproute2",
}
FETCH = "import sys, urllib.request as u; sys.stdout.buffer.write(u.urlopen(sys.argv[1], timeout=20).read())"


class Lab:
    """Commands start with a clean environment, in the user's home, with this checkout's jobmem on PATH.

    The hosts share this machine's files and one private network: head is 127.0.0.10, n1 and n2 are
    127.0.0.11 and 127.0.0.12. Each has its own PIDs and cgroups.
    """

    def command(self, *command, user="alice", host="head", cwd=None, env=None):
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        prefix = [SCRIPTS / "slurm-in", f"{user}@{host}", "env", "-C", cwd or ".", *variables]
        return [str(word) for word in (*prefix, *command)]

    def run(self, *command, input="", check=True, timeout=180, **where):
        """`where` is `user`, `host`, `cwd` and `env`, here and below."""
        result = subprocess.run(
            self.command(*command, **where), input=input, capture_output=True, text=True, timeout=timeout
        )
        assert result.returncode == 0 or not check, f"{command} failed:\n{result.stdout}{result.stderr}"
        return result

    @contextmanager
    def serve(self, *command, log=None, **where):
        """Keep a server running for the length of the block, with its output in the file `log`."""
        with open(log or os.devnull, "ab") as output:
            process = subprocess.Popen(
                self.command(*command, **where),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def get(self, url):
        """The body of a page on the lab's network, or None while it does not answer."""
        result = self.run(sys.executable, "-c", FETCH, url, check=False)
        return result.stdout if result.returncode == 0 else None

    def folder(self, user="alice"):
        """A new folder in the user's home, which goes when the lab does."""
        home = HOMES / user
        folder = Path(tempfile.mkdtemp(dir=home))
        os.chown(folder, home.stat().st_uid, home.stat().st_gid)
        return folder

    def states(self, job_id):
        """Slurm's state of the job, or of each task of an array."""
        return self.run("squeue", "-h", "-t", "all", "-o", "%T", "-j", job_id).stdout.split()

    def wait(self, job_id, seconds=180):
        """Returns the final states."""
        wait_for(lambda: not self._queued(job_id), f"job {job_id} to end", seconds)
        return self.states(job_id)

    def _queued(self, job_id):
        loop = 'while [ "$(squeue -h -j "$0")" ]; do sleep 0.5; done'
        return self.run("timeout", "10", "sh", "-c", loop, job_id, check=False).returncode


def lacking():
    """What this machine lacks for a lab, or None."""
    if os.geteuid() != 0:
        return "root, to start the Slurm lab"
    for program, package in PACKAGE_OF_PROGRAM.items():
        if not shutil.which(program, path="/usr/sbin:/usr/bin"):
            return f"{program}, from the package {package}"
    return None


@contextmanager
def cluster(**settings):
    """Waits for any other lab to end. `settings` are the variables in the header of slurm-up."""
    if what := lacking():
        raise SystemExit(f"needs {what}")
    shared = sorted({os.path.realpath(path) for path in (ROOT, sys.prefix, sys.base_prefix)} - {"/usr"})
    variables = {"SHARE": ":".join(shared), "LAB_BIN": os.path.dirname(sys.executable), **settings}
    with open(LOCK, "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([SCRIPTS / "slurm-down"], check=True)  # A test run that was killed leaves its lab up.
        try:
            subprocess.run([SCRIPTS / "slurm-up"], env=os.environ | variables, check=True)
            yield Lab()
        finally:
            subprocess.run([SCRIPTS / "slurm-down"], check=True)
