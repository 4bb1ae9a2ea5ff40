"""Size and CPU time of the HTML report for the largest runs, and the time to read a long log."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jobmem
from jobmem_analysis.reports.html.diagnosis import as_html
from tests.support import scenes

IMPORTS = "import time, pandas, scipy.stats; print(time.process_time())"


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def main():
    imports = float(subprocess.check_output([sys.executable, "-c", IMPORTS]))
    print(f"Importing pandas and scipy.stats: {imports:.2f} s")
    for name, make in (
        ("A week of 301 processes", scenes.week),
        ("An array of 500", lambda: scenes.array(500)),
    ):
        page, seconds = timed(as_html, jobmem.diagnose(make()))
        print(f"{name}: {len(page.encode()) / 1e6:.2f} MB (target: 2), drawn in {seconds:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "week.csv")
        log.write_text("time_s,memory_bytes\n" + "".join(f"{at},{10**9 + at}\n" for at in range(scenes.WEEK)))
        print(f"A CSV of {scenes.WEEK:,} rows: read in {timed(jobmem.load, log)[1]:.2f} s")


if __name__ == "__main__":
    main()
