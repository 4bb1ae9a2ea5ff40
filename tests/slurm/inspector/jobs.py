"""Runs a program with the probe loaded, and has it looked at wherever it calls `look()`."""

import functools
import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from jobmem_slurm.inspector.environment import environment
from jobmem_slurm.inspector.probe import log_suffix
from jobmem_slurm.inspector.probe_signal import find_listener, ring
from tests.support import missing, wait_for

TOKEN = 7
LOCKSTEP = """\
import os

def look():
    os.write(1, b"look %d\\n" % os.getpid())
    os.read(0, 1)
"""


@functools.cache
def pythons():
    """One interpreter for each version from 3.9 on that this machine has."""
    folders = [*map(Path, os.get_exec_path()), *Path.home().glob(".pyenv/versions/*/bin")]
    found = {sys.version_info.minor: sys.executable}
    for minor in range(9, 14):
        for program in (folder / f"python3.{minor}" for folder in folders if folder.name != "shims"):
            if program.exists():
                found.setdefault(minor, str(program))
    return [pytest.param(found[minor], id=f"3.{minor}") for minor in sorted(found)]


every_python = pytest.mark.parametrize("python", pythons())


def torch_python():
    return os.environ.get("TORCH_PYTHON") or missing("PyTorch, in the interpreter named by $TORCH_PYTHON")


class Asker:
    """The trigger's part, on demand."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        (self.folder / f"node{log_suffix(TOKEN)}").touch()
        self.variables = os.environ | environment(os.environ, str(folder))
        self.asks = 0
        self._files = {}

    def ask(self, pid):
        self.asks += 1
        name = f"node{log_suffix(TOKEN)}".replace(".jsonl", f"-{self.asks}.jsonl")
        file = self._files.setdefault(pid, self.folder / name)
        before = file.stat().st_size if file.exists() else 0
        assert ring(pid, wait_for(lambda: find_listener(pid), "the probe's thread"), TOKEN, self.asks)
        wait_for(lambda: file.exists() and file.stat().st_size > before, "an answer")
        return json.loads(file.read_bytes()[before:])


@dataclass
class Result:
    looks: list
    output: str
    source: str

    def line(self, marker):
        return next(
            number for number, line in enumerate(self.source.splitlines(), 1) if line.endswith(marker)
        )

    def growers(self, measure="anon", least=100_000):
        """What rose at every look, by path, fastest first."""
        rising = [
            (values[-1] - values[0], grower)
            for grower in self.looks[-1]["growers"]
            if (values := grower["series"].get(measure)) and values == sorted(set(values))
        ]
        return {
            grower["path"]: grower
            for rise, grower in sorted(rising, key=lambda pair: -pair[0])
            if rise >= least
        }


def run(folder, source, python=sys.executable, files=None, options=()):
    source = "from lockstep import look\n" + textwrap.dedent(source)
    for name, text in {"job.py": source, "lockstep.py": LOCKSTEP, **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    asker = Asker(folder / "run")
    looks, output = [], ""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [python, "-u", *options, folder / "job.py"]
    with subprocess.Popen(command, env=asker.variables, cwd=folder, text=True, **pipes) as job:
        try:
            for line in job.stdout:
                if line.startswith("look "):
                    looks.append(asker.ask(int(line.split()[1])))
                    print(end="x", file=job.stdin, flush=True)
                else:
                    output += line
            assert job.wait() == 0, output
        finally:
            job.kill()
    assert all("growers" in look for look in looks), looks
    return Result(looks, output, source)
