"""CPU time and peak memory of a short run's report, imports included, beside another release's."""

import argparse
import os
import sys
from pathlib import Path

import numpy as np

from tests.support.traces import CORPUS

PACKAGES = ("", "analysis", "exporter", "slurm", "grafana")
ROUNDS = 7


def cost(checkout, trace):
    paths = os.pathsep.join(str(checkout / package) for package in PACKAGES)
    # Without the current folder on its path, which would always give this checkout.
    code = "import runpy, sys; del sys.path[0]; runpy.run_module('jobmem', run_name='__main__')"
    command = [sys.executable, "-c", code, "report", str(trace)]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    environment = {**os.environ, "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, environment, file_actions=quiet), 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, nargs="?", help="a checkout of the other release")
    checkouts = [Path(__file__).parents[1], *filter(None, [parser.parse_args().other])]
    trace = CORPUS / "traces" / "view_under_sawtooth.csv"
    medians = np.median([[cost(checkout, trace) for checkout in checkouts] for _ in range(ROUNDS)], axis=0)
    for name, (seconds, mib) in zip(("this checkout", "the other"), medians, strict=False):
        print(f"{name:14}{seconds:.2f} s of CPU, {mib:.0f} MiB resident at the peak")
    if len(checkouts) > 1:
        print(f"{medians[0][0] / medians[1][0]:.2f} times the CPU time (target: at most 2, beside 0.1.0)")


if __name__ == "__main__":
    main()
