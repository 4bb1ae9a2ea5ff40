"""Runs the benchmarks one after another. Each prints its figures beside its peers and its targets."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

QUICKEST_FIRST = (
    "verdicts twins forecast_alert detector_speed synthetic html_report history hpas tcpd long_job kills"
    " slowdown slurm_jobs recorder workloads holder_cost holders explain scrape exporter_soak sizing scan"
    " contents public_reports advised_request recipes post_mortems watch admin_guide"
    " kill_lines inspector_harm inspector_slowdown inspector_cost real_runs report_cost large_inputs"
    " start_up concurrent_scrapes many_processes"
)
PUBLIC_FOLDERS = {"hpas": "traces", "real_runs": "", "tcpd": "tcpd", "history": "eager"}
NEED_ROOT = {
    "kill_lines",
    "advised_request",
    "slurm_jobs",
    "scrape",
    "exporter_soak",
    "sizing",
    "post_mortems",
    "admin_guide",
}


def main():
    names = QUICKEST_FIRST.split()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("chosen", nargs="*", metavar="NAME", help=f"of: {' '.join(names)}")
    parser.add_argument("--public", type=Path, help="the folder with the public traces/, tcpd/ and eager/")
    arguments = parser.parse_args()
    if unknown := set(arguments.chosen) - set(names):
        parser.error(f"there is no benchmark {unknown.pop()}")
    failed = []
    for name in arguments.chosen or names:
        print(f"\n== {name}", flush=True)
        if name in PUBLIC_FOLDERS and not arguments.public:
            print("Skipped: it needs public data (PUBLIC=FOLDER).")
        elif name in NEED_ROOT and os.geteuid() != 0:
            print("Skipped: it needs root, to make cgroups.")
        else:
            data = [arguments.public / PUBLIC_FOLDERS[name]] if name in PUBLIC_FOLDERS else []
            if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *data]).returncode:
                failed.append(name)
    if failed:
        sys.exit(f"Failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
