"""Verdicts, rates and forecasts on seeded synthetic jobs."""

import argparse
from collections import Counter

import numpy as np

from jobmem_analysis.model.growth import WORST_FIRST
from tests.support.families import FAMILIES, KILLED_FAMILIES, make_job, make_killed_job
from tests.support.traces import diagnosed


def forecast_error(job):
    """Forecast, at half of the job's life, when it reaches the level that it has at nine tenths."""
    known = np.isfinite(job.values)
    seconds, values = job.seconds[known], job.values[known]
    half, death = len(seconds) // 2, len(seconds) * 9 // 10
    growth = diagnosed(seconds[:half], values[:half]).worst.held
    if growth.verdict != "leak":
        return np.inf
    limit = np.polyval(np.polyfit(seconds[half:death], values[half:death], 1), seconds[death])
    forecast = growth.end_seconds + (limit - growth.level) / growth.rate_per_second
    return abs(forecast / seconds[death] - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--first-seed", type=int, default=10_000, help="seeds below 1,000 were used in development"
    )
    parser.add_argument("--jobs", type=int, default=200, help="per family")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.jobs)
    print(f"{'':20}" + "".join(f"{verdict:>14}" for verdict in WORST_FIRST) + "   right  rate within 15%")
    totals = {True: Counter(), False: Counter()}
    rates = []
    for name, (family, right) in FAMILIES.items():
        jobs = [make_job(family, seed) for seed in seeds]
        growths = [diagnosed(job.seconds, job.values).worst.held for job in jobs]
        verdicts = Counter(growth.verdict for growth in growths)
        totals["leak" in right] += verdicts
        close = [
            abs(growth.rate_per_second / job.rate - 1) <= 0.15
            for job, growth in zip(jobs, growths, strict=True)
            if job.rate and growth.verdict == "leak"
        ]
        rates += close
        counts = "".join(f"{verdicts[verdict]:14}" for verdict in WORST_FIRST)
        share = sum(verdicts[verdict] for verdict in right) / len(jobs)
        print(f"{name:20}{counts}{share:8.0%}" + (f"{np.mean(close):17.0%}" if close else ""))
    print(f"Leaks found: {totals[True]['leak'] / totals[True].total():.1%} of {totals[True].total()}")
    print(f"False alarms: {totals[False]['leak'] / totals[False].total():.1%} of {totals[False].total()}")
    print(f"Rates within 15%: {np.mean(rates):.1%} of {len(rates)}")
    jobs = [make_job(FAMILIES["steady"][0], seed) for seed in seeds]
    errors = np.array(
        [forecast_error(job) for job in jobs if np.diff(job.seconds).max() < 2 * job.seconds[1]]
    )
    print(f"Forecasts at half-life within 10%: {np.mean(errors <= 0.1):.1%} of {len(errors)} steady leaks")
    print("Killed at the limit; the target is 98% of the leaks, and none that opens with STABLE")
    for name, (family, leaks) in KILLED_FAMILIES.items():
        found = [
            diagnosed(job.seconds, job.values, "oom-kill", limit_bytes=job.limit_bytes)
            for job in (make_killed_job(family, seed) for seed in seeds)
        ]
        right = np.mean([(each.verdict == "leak") == leaks for each in found])
        calm = sum(each.to_dict()["headline"].startswith("STABLE") for each in found)
        print(f"  {name:24}{'leak' if leaks else 'no leak':>8}{right:8.1%} right, {calm} STABLE")


if __name__ == "__main__":
    main()
