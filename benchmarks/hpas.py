"""Leaks injected into real HPC jobs. Takes the folder of public traces, which holds index.csv."""

import argparse
import csv
from pathlib import Path

from tests.support.traces import diagnosed, read_trace

ONSET_SHARE = 0.05


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    folder = parser.parse_args().traces
    with (folder / "index.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["trace"].startswith("hpas/")]
    errors, released, alarms = [], 0, []
    leaks = [row for row in rows if row["label"] == "leak"]
    for row in rows:
        seconds, values = read_trace(folder / row["trace"])
        whole = diagnosed(seconds, values).worst.held
        if row not in leaks:
            alarms += [Path(row["trace"]).stem] * (whole.verdict == "leak")
            continue
        start, end = map(float, row["injected_leak_windows_s"].split(";")[0].split("-"))
        growth = diagnosed(seconds[seconds <= end], values[seconds <= end]).worst.held
        if growth.verdict == "leak":
            errors.append(abs(growth.onset_seconds - start) / end)
        middle = (start + end) / 2
        released += any(e.released and e.start_seconds < middle < e.end_seconds for e in whole.episodes)
    timely = sum(error <= ONSET_SHARE for error in errors)
    print(f"Cut at the end of the first leak, found: {len(errors)} of {len(leaks)} (target: all)")
    print(
        f"Onset within 5% of the cut trace: {timely} of {len(leaks)} (target: all), worst {max(errors):.1%}"
    )
    print(f"Uncut, reported as released: {released} of {len(leaks)} (target: all)")
    print(f"False alarms: {len(alarms)} of {len(rows) - len(leaks)} healthy runs", *alarms, sep="\n  ")


if __name__ == "__main__":
    main()
