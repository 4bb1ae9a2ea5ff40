"""Scripts that run in the sid root, and what they leave in a folder that it shares."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support import ROOT, jobmem
from tests.support.lab_jobs import GROW

HERE = Path(__file__).parent
JOBMEM = "/opt/jobmem/bin/jobmem"
PYTHON = "/usr/bin/python3"


@dataclass
class Outcome:
    folder: Path

    def text(self, name):
        return (self.folder / name).read_text()

    def report(self, target):
        """As on a login node, which takes a recording for a live one until it has been silent a while."""
        for path in self.folder.glob("runs/*/*.jsonl"):
            os.utime(path, (time.time() - 300,) * 2)
        environment = os.environ | {"JOBMEM_DIR": str(self.folder / "runs")}
        return json.loads(jobmem("report", "--json", target, env=environment).stdout)


def run_in_root(folder, starter, script, files):
    """`starter` is the script here that runs a command beside a scheduler."""
    for name, text in {"grow.py": GROW, "script": script, **files}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    folder.chmod(0o777)
    command = [
        HERE / "in-root",
        os.environ["SID_ROOT"],
        HERE / starter,
        "env",
        "-C",
        folder,
        "bash",
        "script",
    ]
    subprocess.run(command, env=os.environ | {"SHARE": f"{ROOT}:{folder}"}, check=True, timeout=280)
    return Outcome(folder)
