"""Starting `jobmem run` on small Python programs, and looking at what it does."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager, suppress

import psutil

from tests.support import JOBMEM, wait_for


def command(program, *options):
    return [JOBMEM, "run", *options, "--", sys.executable, "-c", textwrap.dedent(program)]


@contextmanager
def started(program, *options, prefix=(), **popen):
    """A job in a group of its own, with pipes for its input, output and errors."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    arguments = [*prefix, *command(program, *options)]
    with subprocess.Popen(arguments, start_new_session=True, **(pipes | popen)) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def child_named(supervisor, name):
    def find():
        with suppress(psutil.Error):
            children = psutil.Process(supervisor.pid).children()
            return next((child for child in children if child.name() == name and not gone(child)), None)

    return wait_for(find, name)


def recorder_of(supervisor):
    return child_named(supervisor, "jobmem-recorder")


def lines(runs_folder):
    found = []
    for path in sorted(runs_folder.glob("*/*.jsonl")):
        for line in path.read_text().splitlines():
            with suppress(ValueError):
                found.append(json.loads(line))
    return found


def rows(runs_folder):
    return [line for line in lines(runs_folder) if "job" in line]


def more_rows(runs_folder, count=2):
    """Waits until readings have been taken after this moment."""
    wanted = len(rows(runs_folder)) + count
    wait_for(lambda: len(rows(runs_folder)) >= wanted, "more rows")


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def neighbour(prefix, mib):
    program = f"import sys; kept = b'x' * ({mib} << 20); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([*prefix, sys.executable, "-c", program], stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        yield process
