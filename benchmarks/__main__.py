"""Runs the benchmarks. Each prints its figures beside its peers and its targets.

Those that score answers mostly wait for their jobs, so they run side by side. Those that take times follow,
with a core each, and last come those that want the machine to themselves.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

# The stages run in turn. Within a stage the lanes run at once, and there is one Slurm lab at a time.
STAGES = (
    (
        "post_mortems kill_lines native_kills slurm_jobs least_request request_sources sizing auto_attach"
        " admin_guide",
        "holders repeats recipes workloads advised_request pipelines",
        "verdicts sentences twins history hpas tcpd real_runs synthetic forecast_alert"
        " public_reports contents explain kills kill_warning inspector_harm native_harm",
    ),
    (
        "inspector_cost inspector_slowdown native_cost",
        "detector_speed html_report report_cost start_up holder_cost large_inputs long_job watch scan",
    ),
    ("recorder many_processes scrape exporter_soak concurrent_scrapes auto_attach_cost",),
)
PUBLIC_FOLDERS = {"hpas": "traces", "real_runs": "", "tcpd": "tcpd", "history": "eager"}
NEED_ROOT = {
    *STAGES[0][0].split(),
    "advised_request",
    "pipelines",
    "repeats",
    "scrape",
    "exporter_soak",
    "auto_attach_cost",
}
NEED_VARIABLES = dict.fromkeys(("holders", "repeats", "recipes"), "FRAMEWORKS_PYTHON") | {
    "explain": "TORCH_PYTHON"
}


def lacking(name, public):
    if name in PUBLIC_FOLDERS and not public:
        return "public data (PUBLIC=FOLDER)"
    if name in NEED_ROOT and os.geteuid() != 0:
        return "root, to make cgroups"
    if name in NEED_VARIABLES and NEED_VARIABLES[name] not in os.environ:
        return f"${NEED_VARIABLES[name]}; see its --help"
    return None


def failures_in(lane, public):
    failed = []
    for name in lane:
        if need := lacking(name, public):
            print(f"\n== {name}\nSkipped: it needs {need}.", flush=True)
            continue
        data, started = [public / PUBLIC_FOLDERS[name]] if name in PUBLIC_FOLDERS else [], time.monotonic()
        command = [sys.executable, "-u", "-m", f"benchmarks.{name}", *data]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        heading = f"{name}: {time.monotonic() - started:.0f} s, at a load of {os.getloadavg()[0]:.1f}"
        print(f"\n== {heading}\n{done.stdout}", end="", flush=True)
        failed += [name] * bool(done.returncode)
    return failed


def main():
    names = " ".join(map(" ".join, STAGES)).split()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("chosen", nargs="*", metavar="NAME", help=f"of: {' '.join(names)}")
    parser.add_argument("--public", type=Path, help="the folder with the public traces/, tcpd/ and eager/")
    arguments = parser.parse_args()
    if unknown := set(arguments.chosen) - set(names):
        parser.error(f"there is no benchmark {unknown.pop()}")
    failed = []
    for stage in STAGES:
        lanes = [[name for name in lane.split() if name in (arguments.chosen or names)] for lane in stage]
        with ThreadPoolExecutor() as pool:
            failed += chain(*pool.map(lambda lane: failures_in(lane, arguments.public), lanes))
    if failed:
        sys.exit(f"Failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
