"""`jobmem scan` over backfilled jobs, beside only fetching and parsing the same samples."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import requests

from jobmem.scan.metrics import Scanner
from jobmem.scan.ranking import scan
from jobmem_analysis.readers.prometheus import batches
from jobmem_analysis.readers.prometheus.client.settings import read_settings
from jobmem_analysis.readers.prometheus.client.store import Period, Store
from jobmem_analysis.readers.prometheus.node_attempts import JOB_METRICS
from jobmem_exporter.base import catalogue
from jobmem_exporter.base.units import GIB, MIB
from jobmem_exporter.sources.proc import read_stat
from tests.support import JOBMEM
from tests.support.families import FAMILIES
from tests.support.prometheus import Series, job_series, path_without_accounting, prometheus, victoria_metrics

DAY = 86400
INTERVAL_SECONDS = 60
JOBS_PER_REQUEST = 100
PAGE_BYTES = 4096
ROUND_SECONDS, LISTEN_SECONDS = 60, 7200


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
    samples = 0
    with requests.Session() as session:
        for first in range(0, count, JOBS_PER_REQUEST):
            jobids = "|".join(map(str, range(first, first + JOBS_PER_REQUEST)))
            for metric in metrics:
                query = f'{metric.name}{{jobid=~"{jobids}"}}[7d]'
                answer = session.get(f"{url}/api/v1/query", params={"query": query}).json()
                for series in answer["data"]["result"]:
                    np.fromiter((at for at, _ in series["values"]), float)
                    samples += len(np.fromiter((value for _, value in series["values"]), float))
    return samples


def cpu_seconds(pid):
    return read_stat(pid).cpu_seconds


def cost(server, work):
    """What `work` returns, and the CPU time of this process, its children and the server for it."""

    def spent():
        return sum(os.times()[:4]) + cpu_seconds(server.pid)

    before, started = spent(), time.perf_counter()
    result = work()
    return result, spent() - before, time.perf_counter() - started


def run_scan(url):
    command = [JOBMEM, "scan", "--prometheus", url, "--since", "7d", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        jobs = json.load(process.stdout)["jobs"]
        _, _, usage = os.wait4(process.pid, 0)
    return {job["job_id"]: job["verdict"] for job in jobs}, usage.ru_maxrss / 1024


def raw_verdicts(url):
    """The same scan, with every sample of every series."""
    with patch.object(batches, "thinned", lambda *_: {}):
        jobs = scan(Store(read_settings(url)), Period(time.time() - 7 * DAY, time.time())).jobs
    return {job.task.label: job.nodes[0].verdict for job in jobs}


def rounds(server):
    """The CPU time of a first round of --listen, and the mean of those of the next two hours."""
    ends = server.query(f"max(max_over_time({catalogue.JOB_END.name}[7d]))")
    first_at = float(ends[0]["value"][1]) - 3600 - LISTEN_SECONDS
    scanner = Scanner(Store(read_settings(server.url)), ())
    moments = np.arange(first_at, first_at + LISTEN_SECONDS + 1, ROUND_SECONDS).tolist()
    first, *later = (cost(server, partial(scanner.scan_once, at))[1] for at in moments)
    return first, np.mean(later)


def measure(server, count):
    samples, bare_cpu, bare_seconds = cost(server, lambda: fetch_and_parse(server.url, count, JOB_METRICS))
    (verdicts, peak_mib), cpu, seconds = cost(server, lambda: run_scan(server.url))
    raw = raw_verdicts(server.url)
    same = sum(raw[job] == verdict for job, verdict in verdicts.items())
    print(f"  {len(verdicts):,} jobs, {samples:,} samples; {dict(Counter(verdicts.values()))}")
    print(f"  fetch and parse  {bare_cpu:6.1f} s of CPU, client and server; {bare_seconds:.1f} s elapsed")
    print(f"  jobmem scan      {cpu:6.1f} s of CPU, client and server; {seconds:.1f} s elapsed")
    print(f"  ratio            {cpu / bare_cpu:6.2f}; target at most 0.33")
    print(f"  peak memory      {peak_mib:6.0f} MiB; target at most 500")
    print(f"  same verdict as from every sample: {same / count:.1%}; target 99%", flush=True)
    first, later = rounds(server)
    print(f"  --listen: first round {first:.1f} s, later {later:.2f} s: {later / first:.3f}; target 0.1")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the backfill for the next run")
    parser.add_argument("--only", choices=["prometheus", "victoria_metrics"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PATH"] = path_without_accounting(scratch)
        for start in (prometheus, victoria_metrics):
            if args.only in (None, start.__name__):
                home = Path(args.keep or scratch, f"{start.__name__}-{args.jobs}")
                backfill = () if home.exists() else day_long_jobs(args.jobs, time.time())
                with start(home, backfill=backfill) as server:
                    print(start.__name__)
                    measure(server, args.jobs)


if __name__ == "__main__":
    main()
