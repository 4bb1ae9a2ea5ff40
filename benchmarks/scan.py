"""`jobmem scan` over backfilled jobs, beside only fetching and parsing the same samples."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import requests

from jobmem_analysis.readers.prometheus.node_attempts import JOB_METRICS
from jobmem_exporter.base import catalogue
from jobmem_exporter.base.units import GIB, MIB
from tests.support import JOBMEM
from tests.support.families import FAMILIES
from tests.support.prometheus import Series, job_series, prometheus, victoria_metrics

DAY = 86400
INTERVAL_SECONDS = 60
JOBS_PER_REQUEST = 100
PAGE_BYTES = 4096


def day_long_jobs(count, now):
    """Every family of synthetic job in turn, with all the series that the exporter gives a job."""
    families = [family for family, _ in FAMILIES.values()]
    share = np.linspace(0, 1, DAY // INTERVAL_SECONDS)
    for number in range(count):
        rng = np.random.default_rng(number)
        times = now - DAY - rng.uniform(300, 3600) + INTERVAL_SECONDS * np.arange(len(share))
        shape, _ = families[number % len(families)](share, rng)
        held = rng.uniform(1, 30) * GIB * (1 + shape + rng.normal(0, 0.003, len(share))).clip(0.01)
        held = held // PAGE_BYTES * PAGE_BYTES
        options = {"node": f"n{number // 4}", "user": f"user{number % 50}", "ending": "ended"}
        options |= {"limit": 2 * held.max(), "deadline_at": times[0] + 2 * DAY, "cache": held // 3}
        series = job_series(number, times, held, shmem=MIB, **options)
        labels = next(one.labels for one in series if one.name == catalogue.JOB_HELD.name)
        yield from series
        for metric, more, values in (
            (catalogue.JOB_MEMORY, {"kind": "kernel"}, PAGE_BYTES * rng.integers(5000, 5100, len(times))),
            (catalogue.JOB_MEMORY, {"kind": "swap"}, 0),
            (catalogue.JOB_CPU, {}, np.round(3.9 * (times - times[0]), 2)),
            (catalogue.JOB_THREADS, {}, rng.integers(20, 23, len(times))),
            (catalogue.JOB_FILES, {}, rng.integers(40, 45, len(times))),
        ):
            yield Series(metric.name, labels | more, times, values)


def fetch_and_parse(url, count, metrics):
    started, samples = time.perf_counter(), 0
    with requests.Session() as session:
        for first in range(0, count, JOBS_PER_REQUEST):
            jobids = "|".join(map(str, range(first, first + JOBS_PER_REQUEST)))
            for metric in metrics:
                query = f'{metric.name}{{jobid=~"{jobids}"}}[7d]'
                answer = session.get(f"{url}/api/v1/query", params={"query": query}).json()
                for series in answer["data"]["result"]:
                    np.fromiter((at for at, _ in series["values"]), float)
                    samples += len(np.fromiter((value for _, value in series["values"]), float))
    return time.perf_counter() - started, samples


def run_scan(url):
    started = time.perf_counter()
    command = [JOBMEM, "scan", "--prometheus", url, "--since", "7d", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        jobs = json.load(process.stdout)["jobs"]
        _, _, usage = os.wait4(process.pid, 0)
    verdicts = {job["job_id"]: job["verdict"] for job in jobs}
    return time.perf_counter() - started, usage, verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the backfill for the next run")
    args = parser.parse_args()
    now, results = time.time(), []
    with ExitStack() as stack:
        folder = args.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for start in (prometheus, victoria_metrics):
            home = folder / f"{start.__name__}-{args.jobs}"
            with start(home, backfill=() if home.exists() else day_long_jobs(args.jobs, now)) as server:
                cpu_before = time.process_time()
                bare_seconds, samples = fetch_and_parse(server.url, args.jobs, JOB_METRICS)
                bare_cpu = time.process_time() - cpu_before
                seconds, usage, verdicts = run_scan(server.url)
            results.append(verdicts)
            ratio, cpu = seconds / bare_seconds, usage.ru_utime + usage.ru_stime
            print(f"{start.__name__}: {len(verdicts):,} jobs, {samples:,} samples")
            print(f"  fetch and parse  {bare_seconds:6.1f} s  ({bare_cpu:.1f} s of the client's CPU)")
            print(f"  jobmem scan      {seconds:6.1f} s  ({cpu:.1f} s of the client's CPU)")
            print(f"  ratio            {ratio:6.2f}    ({cpu / bare_cpu:.2f}); target at most 3")
            print(f"  peak memory      {usage.ru_maxrss / 1024:6.0f} MiB; target at most 500")
            print(f"  verdicts         {dict(Counter(verdicts.values()))}", flush=True)
    same = sum(results[1].get(job) == verdict for job, verdict in results[0].items())
    print(f"Same verdict from both: {same:,} of {args.jobs:,}; target all")


if __name__ == "__main__":
    main()
