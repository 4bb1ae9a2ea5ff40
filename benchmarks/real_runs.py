"""False alarms on real runs that nobody labelled a leak, and how firmly their verdicts hold."""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from tests.support.pipeline_runs import pipeline_runs
from tests.support.traces import diagnosed, read_trace

LONG_SAMPLES = 100
TRIMS = {**{f"last {count}": slice(-count) for count in range(1, 6)}, "every other": slice(None, None, 2)}


def show(title, runs, targets):
    """Each run is its group, its seconds, its values and what else is known of it."""
    print(f"{title} (target: {targets})")
    # The thresholds were chosen on the runs at even places.
    for half, chosen in (("tuned on", runs[::2]), ("held out", runs[1::2])):
        found = [diagnosed(seconds, values, **known) for _, seconds, values, known in chosen]
        loud = sum(each.worst.severity in ("warning", "critical") for each in found)
        leaks = Counter(run[0] for run, each in zip(chosen, found, strict=True) if each.verdict == "leak")
        unsure = sum(each.verdict == "inconclusive" for each in found)
        print(
            f"  {half}: of {len(found)}, above minor {loud} ({loud / len(found):.1%}),"
            f" leak {leaks.total()} ({leaks.total() / len(found):.1%}), inconclusive {unsure}  {dict(leaks)}"
        )
        changed = [
            [
                (diagnosed(seconds[kept], values[kept], **known).verdict == "leak")
                != (each.verdict == "leak")
                for kept in TRIMS.values()
            ]
            for (_, seconds, values, known), each in zip(chosen, found, strict=True)
            if len(seconds) >= LONG_SAMPLES
        ]
        shares = ", ".join(
            f"{name} {share:.1%}" for name, share in zip(TRIMS, np.mean(changed, 0), strict=True)
        )
        print(f"    of {len(changed)} long ones, `leak` or not changes on dropping: {shares} (target: 3%)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("public", type=Path, help="the folder of public data, which holds traces/rl")
    parser.add_argument("--eager", type=Path, help="of dos-group/k-Segments-traces; PUBLIC/eager by default")
    arguments = parser.parse_args()
    paths = sorted((arguments.public / "traces" / "rl").glob("*.csv"))
    show("Long training runs", [("rl", *read_trace(path), {}) for path in paths], "1 in all above minor")
    if (eager := arguments.eager or arguments.public / "eager").is_dir():
        runs = [
            (run.step, run.seconds, run.values, {"ending": "completed", "limit_bytes": run.limit_bytes})
            for run in pipeline_runs(eager)
        ]
        show("nf-core tasks, with their limits", runs, "1% above minor, 20% leak")


if __name__ == "__main__":
    main()
