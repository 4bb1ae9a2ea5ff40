"""CPU time per scrape, beside prometheus-process-exporter and the bare reads, on the same processes.

Each exporter is charged for all the CPU it uses, between scrapes too. Needs root and gcc.
"""

import argparse
import subprocess
import tempfile
import time
from contextlib import contextmanager, nullcontext, suppress
from statistics import median
from typing import NamedTuple

import psutil
import requests

from benchmarks.made_up_jobs import made_up_jobs
from jobmem_exporter.base import catalogue
from jobmem_exporter.base.units import size
from jobmem_exporter.sources.files import read
from jobmem_exporter.sources.proc import read_cpu_nanoseconds
from tests.support import free_port, wait_for
from tests.support.scraping import Scrape, exporter

PROCESSES = 20
# Grouping by name is the peer's cheapest form. One group for each process would cost it more.
PEER_CONFIG = "process_names: [{name: '{{.Comm}}', cmdline: ['.+']}]"
WARM_UP_SCRAPES = 2
IDLE_SECONDS = 10


class Cost(NamedTuple):
    cpu_seconds: float
    series: int
    peak_bytes: int

    def __str__(self):
        return f"{self.cpu_seconds * 1000:6.0f} ms a scrape, {self.series:6,} series, {size(self.peak_bytes)}"


@contextmanager
def peer():
    address = f"127.0.0.1:{free_port()}"
    with tempfile.NamedTemporaryFile("w") as config:
        print(PEER_CONFIG, file=config, flush=True)
        command = ["prometheus-process-exporter", "-config.path", config.name, "-web.listen-address", address]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                wait_for(psutil.Process(process.pid).net_connections, "the peer to listen")
                yield process.pid, f"http://{address}/metrics"
            finally:
                process.kill()


def costs(servers, scrapes, interval):
    """For each (pid, url): its cost, and its last page."""
    marks = []
    for turn in range(WARM_UP_SCRAPES + scrapes):
        time.sleep(interval if turn else 0)
        pages = [requests.get(url, timeout=120).text for _, url in servers]
        marks.append([read_cpu_nanoseconds(pid) / 1e9 for pid, _ in servers])
    for (pid, _), first, last, text in zip(
        servers, marks[WARM_UP_SCRAPES - 1], marks[-1], pages, strict=True
    ):
        peak_bytes = int(read(f"/proc/{pid}/status").partition(b"VmHWM:")[2].split()[0]) << 10
        page = Scrape(text)
        yield Cost((last - first) / scrapes, len(page.samples), peak_bytes), page


def idle_share(pid):
    """Of one core, while nobody scrapes."""
    before = read_cpu_nanoseconds(pid)
    time.sleep(IDLE_SECONDS)
    return (read_cpu_nanoseconds(pid) - before) / 1e9 / IDLE_SECONDS


def bare_seconds(pids):
    started = time.process_time()
    for pid in pids:
        with suppress(OSError):
            read(f"/proc/{pid}/stat"), read(f"/proc/{pid}/status")
    return time.process_time() - started


def measure(jobs, processes, options, with_peer):
    with made_up_jobs() as made_up:
        for job_id in range(jobs):
            made_up.start(job_id, processes, options.busy)
        with exporter() as ours, peer() if with_peer else nullcontext() as theirs:
            servers = [(ours.process.pid, ours.url), *([theirs] if theirs else [])]
            (cost, page), *others = costs(servers, options.scrapes, options.interval)
            idle = idle_share(ours.process.pid)
            descriptors = psutil.Process(ours.process.pid).num_fds()
        bare = median(bare_seconds(psutil.pids()) for _ in range(5))
    counted = sum(page.value(catalogue.JOB_THREADS, jobid=str(job_id)) or 0 for job_id in range(jobs))
    assert counted == jobs * processes, f"the exporter saw {counted:.0f} processes"
    strangers = len(page.select(catalogue.JOB_INFO)) - jobs
    print(
        f"{jobs * processes:,} processes in {jobs} jobs"
        + f", beside {strangers} other jobs" * bool(strangers)
    )
    print(f"  jobmem            {cost}, {descriptors:,} descriptors")
    print(f"                    which includes {idle:.3%} of a core between scrapes")
    for other, _ in others:
        print(f"  process-exporter  {other}")
        print(f"  1/{other.cpu_seconds / cost.cpu_seconds:.1f} of the peer's CPU (target: at most 1/10)")
    print(f"  bare reads        {bare * 1000:6.0f} ms for every process's stat and status")
    print(f"  {cost.cpu_seconds / bare:.1f} times the bare reads (target: at most 2)", flush=True)
    return cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=50, help=f"of {PROCESSES} processes each")
    parser.add_argument("--scrapes", type=int, default=6)
    parser.add_argument("--interval", type=float, default=15, help="seconds between scrapes")
    parser.add_argument(
        "--busy", type=int, default=10, help="seconds between a process's allocations; 0: idle"
    )
    parser.add_argument("--no-scaling", action="store_true", help="leave out the runs of ten times the size")
    options = parser.parse_args()
    with exporter() as ours:
        ours.scrape()
        print(f"With no jobs and no scrapes: {idle_share(ours.process.pid):.3%} of a core")
    base = measure(options.jobs, PROCESSES, options, with_peer=True)
    larger = (options.jobs, 10 * PROCESSES), (10 * options.jobs, PROCESSES)
    for jobs, processes in () if options.no_scaling else larger:
        cost = measure(jobs, processes, options, with_peer=False)
        cpu, memory = cost.cpu_seconds / base.cpu_seconds, cost.peak_bytes / base.peak_bytes
        print(f"  {cpu:.1f} times the CPU and {memory:.1f} times the memory (target: at most 12 times)")


if __name__ == "__main__":
    main()
