"""Runs leaks that were reported in public, each on the release at fault, and scores the cause that is named.

It installs each release into an environment of its own. The interpreters are found as `python3.N`, or under
pyenv. The reproducers are ours, and the right answers are model-labelled from each report and its fix.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jobmem

JOBS = Path(__file__).parent / "jobs"


@dataclass(frozen=True)
class Report:
    source: str
    """On GitHub."""
    requirements: str
    python: str
    job: str
    mechanism: str
    name: str | None = None
    """How the holder's path ends, or a Python type that must be named."""

    @property
    def package(self):
        return self.requirements.partition("=")[0]


REPORTS = [
    Report("ultrajson/ultrajson/issues/392", "ujson==2.0.1", "3.9", "dump_json", "lost-references", "str"),
    Report(
        "Marco-Sulla/python-frozendict/issues/55",
        "frozendict==2.3.0",
        "3.10",
        "hash_settings",
        "lost-references",
        "tuple",
    ),
    Report(
        "pycompression/python-isal/issues/166", "isal==1.4.0", "3.11", "read_gzip", "lost-references", "bytes"
    ),
    Report(
        "pallets-eco/croniter/issues/195",
        "croniter==6.0.0",
        "3.12",
        "expand_schedules",
        "container",
        "EXPRESSIONS",
    ),
    Report(
        "python-attrs/cattrs/issues/445",
        "cattrs==23.1.2",
        "3.11",
        "structure_configs",
        "container",
        "linecache.cache",
    ),
    Report("hynek/structlog/pull/807", "structlog==25.5.0", "3.13", "log_tasks", "container", "WRITE_LOCKS"),
    Report("python-lz4/python-lz4/pull/255", "lz4==4.0.1", "3.10", "skip_damaged", "native"),
    Report("indygreg/python-zstandard/issues/296", "zstandard==0.25.0", "3.13", "reset_compressor", "native"),
    Report(
        "numpy/numpy/issues/6581", "numpy==1.26.4", "3.11", "build_lattices", "uncollectable-cycles", "Site"
    ),
    Report(
        "matplotlib/matplotlib/issues/8519",
        "matplotlib==3.3.4 numpy<2",
        "3.9",
        "save_figures",
        "uncollected-cycles",
    ),
]


def environment(report, folder):
    python = folder / report.package / "bin" / "python"
    if not python.exists():
        under_pyenv = sorted(Path.home().glob(f".pyenv/versions/{report.python}.*/bin/python"))
        base = under_pyenv[-1] if under_pyenv else shutil.which(f"python{report.python}")
        if not base:
            sys.exit(f"{report.package} needs Python {report.python}.")
        subprocess.run([base, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *report.requirements.split()], check=True)
    return python


def record(report, python, seconds):
    if not (Path(os.environ["JOBMEM_DIR"]) / report.package).exists():
        job = [python, "-B", JOBS / f"{report.job}.py", str(seconds)]
        command = [sys.executable, "-m", "jobmem", "run", "--run-id", report.package, "--", *job]
        subprocess.run(command, capture_output=True, check=True)


def is_right(report, diagnosis):
    finding = next((each for each in diagnosis["findings"] if each["mechanism"]), None)
    if not finding or finding["mechanism"] != report.mechanism:
        return False
    if report.mechanism == "container":
        return finding["holders"][0]["path"].endswith(report.name)
    types = [name for trail in finding["contents"]["trails"] for name in trail["types"]]
    return not report.name or report.name in types


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.public_reports", description=__doc__)
    parser.add_argument("packages", nargs="*", help="only these")
    parser.add_argument("--environments", type=Path, default=Path(tempfile.gettempdir(), "jobmem-releases"))
    parser.add_argument("--runs", help="keep the recordings here, and reuse those already made")
    parser.add_argument("--seconds", type=float, default=60, help="that each job pauses for, in all")
    arguments = parser.parse_args()
    os.environ["JOBMEM_DIR"] = arguments.runs or tempfile.mkdtemp(prefix="reports-")
    reports = [each for each in REPORTS if each.package in arguments.packages or not arguments.packages]
    pythons = [environment(report, arguments.environments) for report in reports]
    with ThreadPoolExecutor(len(reports)) as pool:
        list(pool.map(record, reports, pythons, [arguments.seconds] * len(reports)))
    right = 0
    for report in reports:
        diagnosis = jobmem.diagnose(jobmem.load(report.package))
        right += (found := is_right(report, diagnosis.to_dict()))
        print(f"{'right' if found else 'WRONG'}  {report.requirements}  https://github.com/{report.source}")
        print(f"{diagnosis}\n")
    print(f"The cause in {right} of {len(reports)} (target: 8 of 10)")


if __name__ == "__main__":
    main()
