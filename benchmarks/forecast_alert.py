"""Replay recorded jobs through the forecast alert in a real Prometheus, beside two simpler alerts.

python -m benchmarks.forecast_alert [--stretch 500] [--public FOLDER_WITH_index.csv] [--verbose]
"""

import argparse
import csv
import sys
import tempfile
from pathlib import Path

import numpy as np

from jobmem_exporter.base.catalogue import JOB_HELD, JOB_LIMIT
from jobmem_grafana.config import Config
from jobmem_grafana.rules.alerts import rule_file
from tests.support.prometheus import job_series, prometheus
from tests.support.replay import backfill_with_rules, history
from tests.support.traces import Trace, corpus, read_trace

CONFIG = Config()
START = 1_700_000_040
WARNING_SECONDS = 1800
HEALTHY_LIMITS = (1.2, 1.15, 1.05)


def public_traces(folder):
    """The labelled ones. An injected leak is freed later, so its trace stops where its first window does."""
    with (folder / "index.csv").open() as file:
        for row in csv.DictReader(file):
            if row["label"] in ("leak", "healthy"):
                seconds, held = read_trace(folder / row["trace"])
                window = row["injected_leak_windows_s"].split(";")[0]
                kept = seconds <= (float(window.split("-")[1]) if window else np.inf)
                yield Trace(row["trace"], row["label"] == "leak", "hpas", seconds[kept], held[kept])


def scraped(seconds, held):
    """What a scrape would find: the latest value, never one made up between two."""
    times = np.arange(0, seconds[-1] + 1, CONFIG.interval)
    return START + times, held[np.searchsorted(seconds, times, side="right") - 1]


def jobs(traces, stretch):
    """Each job's times, held memory and limit, by (trace, limit over peak). A leak dies at its peak."""
    found = {}
    for trace in traces:
        name, seconds, held = trace.name, trace.seconds, trace.values
        times, values = scraped((seconds - seconds[0]) * stretch, held)
        if trace.leaks:
            last = values.argmax() + 1
            found[name, 1] = times[:last], values[:last], values.max()
        else:
            found |= {(name, ratio): (times, values, held.max() * ratio) for ratio in HEALTHY_LIMITS}
    return found


def alerts():
    rules = rule_file(CONFIG)["groups"][0]["rules"]
    held, limit = JOB_HELD.name, JOB_LIMIT.name
    return {
        "jobmem": next(rule["expr"] for rule in rules if rule.get("alert") == "JobmemLimitForecast"),
        "predict_linear": f"predict_linear({held}[1h], {CONFIG.horizon}) > {limit}",
        "above 80%": f"{held} / {limit} > 0.8",
    }


def firing(times, hold_seconds):
    """Prometheus's `for`: the times at which the expression has held, unbroken, for the hold time."""
    spells = np.split(times, np.flatnonzero(np.diff(times) > CONFIG.interval) + 1)
    return np.concatenate([spell[spell >= spell[0] + hold_seconds] for spell in spells])


def replay(cases):
    """For each alert and job, the times at which it fired while the job ran."""
    series = [
        one
        for index, (times, held, limit) in enumerate(cases.values())
        for one in job_series(index, times, held, limit=limit, ending="ended")
    ]
    end = int(max(times[-1] for times, _, _ in cases.values()))
    fired, keys = {}, list(cases)
    with tempfile.TemporaryDirectory() as folder:
        backfill_with_rules(folder, series, CONFIG, START, end)
        with prometheus(folder) as server:
            for name, expression in alerts().items():
                fired[name] = dict.fromkeys(cases, np.array([]))
                for labels, times, _ in history(server, expression, START, end, CONFIG.interval):
                    hold_seconds = 0 if name == "jobmem" else CONFIG.forecast_hold  # Ours has its own.
                    key, at = keys[int(labels["jobid"])], firing(times, hold_seconds)
                    fired[name][key] = at[at <= cases[key][0][-1]]
    return fired


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--stretch", type=float, default=500)
    parser.add_argument("--public", type=Path, help="replay these traces in place of the corpus")
    parser.add_argument("--verbose", action="store_true", help="name the traces that jobmem gets wrong")
    options = parser.parse_args()
    cases = jobs(public_traces(options.public) if options.public else corpus(), options.stretch)
    fired = replay(cases)

    def ahead(at, end):
        return any(at <= end - WARNING_SECONDS)

    def in_last_two_hours(at, end):
        return ahead(at[at >= end - 7200], end)

    def ever(at, _):
        return len(at) > 0

    def in_last_fifth(at, end):
        return any(at >= end - (end - START) / 5)

    rows = [
        ("Leaks warned 30 min ahead", 1, ahead, range(13, 15)),
        ("  and firing 30-120 min ahead", 1, in_last_two_hours, None),
        ("Healthy, limit 1.2 x peak: ever paged", 1.2, ever, range(1)),
        ("Healthy, 1.15 x: ever paged", 1.15, ever, range(3)),
        ("Healthy, 1.05 x: ever paged", 1.05, ever, None),
        ("Healthy, 1.05 x: paged in last fifth", 1.05, in_last_fifth, range(3)),
    ]
    has_targets, missed = not options.public and options.stretch == 500, False
    print(f"{'':40}{'of':>4}" + "".join(f"{name:>16}" for name in fired) + "  target")
    for title, ratio, counts, target in rows:
        keys = [key for key in cases if key[1] == ratio]
        hits = {name: [k for k in keys if counts(at[k], cases[k][0][-1])] for name, at in fired.items()}
        line = f"{title:40}{len(keys):4}" + "".join(f"{len(found):16}" for found in hits.values())
        if target and has_targets:
            met = len(hits["jobmem"]) in target
            missed |= not met
            line += f"  {target[0]} to {target[-1]}: {'met' if met else 'MISSED'}"
        print(line)
        if options.verbose:
            print("   ", *(key[0] for key in keys if (key in hits["jobmem"]) != (ratio == 1)))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
