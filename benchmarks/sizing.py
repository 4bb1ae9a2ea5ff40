"""What a job costs Prometheus in series, disk, memory and rule time, and so what a cluster does.

python -m benchmarks.sizing   (as root: it starts the Slurm lab)
"""

import json
import shlex
import sys
import tempfile
import time

import numpy as np
import psutil
import yaml

from jobmem_exporter.base.units import GIB, number, size
from jobmem_grafana.config import Config
from jobmem_grafana.rules.alerts import rule_file
from jobmem_grafana.rules.lasting_growth import recording_rules
from tests.support import wait_for
from tests.support.lab import cluster
from tests.support.lab_site import NODES, open_folder, site
from tests.support.prometheus import job_series, prometheus
from tests.support.replay import backfill_with_rules

CONFIG = Config()
JOBS_PER_NODE = 4
JOB_HOURS = 4
RETENTION_DAYS = 30
BLOCK_HOURS = 2
SAMPLES_PER_CHUNK = 120
COPIES = 250
RULE_JOBS = 1000

# A main process and 8 workers, each of another size at every scrape, which compresses worst.
JOB = """
import os, random, time
for _ in range(8):
    if not os.fork():
        break
while True:
    kept = None
    kept = b"x" * random.randrange(1 << 20, 1 << 24)
    time.sleep(0.7)
"""


def count(server, selector):
    return int(server.query(f"count({selector}) or vector(0)")[0]["value"][1])


def disk(lab, folder, server):
    """Bytes for each sample, and bytes of index for each series, in a block as Prometheus writes it."""
    lab.run("curl", "-fsX", "POST", f"{server.url}/api/v1/admin/tsdb/snapshot")
    (meta,) = folder.glob("data/snapshots/*/*/meta.json")
    stats = json.loads(meta.read_text())["stats"]
    chunk_bytes = sum(path.stat().st_size for path in meta.with_name("chunks").iterdir())
    return chunk_bytes / stats["numSamples"], meta.with_name("index").stat().st_size / stats["numSeries"]


def memory_per_series(lab, folder, scraping):
    """One real exporter is scraped under many names, to make a cluster's worth of series."""
    found = []
    for copies in (1, COPIES):
        targets = [{"targets": ["n1:10306"], "labels": {"instance": f"n{n}"}} for n in range(copies)]
        config = {"scrape_configs": [scraping | {"static_configs": targets}]}
        with prometheus(
            folder / str(copies), config=config, interval="5s", prefix=lab.command(user="root")
        ) as server:
            wait_for(lambda n=copies: count(server, "count_over_time(up[5m]) >= 6") == n, "scrapes", 120)
            resident = next(
                float(line.split()[1])
                for line in server.get("/metrics").splitlines()
                if line.startswith("process_resident_memory_bytes")
            )
            found.append((count(server, '{job!=""}'), resident))
    (few, small), (many, large) = found
    return (large - small) / (many - few)


def measure_on_slurm():
    with cluster(ACCOUNTING="0") as lab, open_folder() as folder, site(lab, folder) as running:
        line = shlex.join([sys.executable, "-c", JOB])
        for node in [*NODES] * JOBS_PER_NODE:
            lab.run("sbatch", "--mem=500M", f"--nodelist={node}", f"--wrap={line}")
        server, jobs = running.server, len(NODES) * JOBS_PER_NODE
        wait_for(lambda: count(server, "jobmem_job_processes >= 9") == jobs, "the jobs")
        scraping = yaml.safe_load((folder / "prometheus" / "prometheus.yml").read_text())["scrape_configs"][0]
        del scraping["file_sd_configs"]
        config = {"scrape_configs": [scraping | {"static_configs": [{"targets": ["n1:10306"]}]}]}
        with prometheus(
            folder / "disk", config=config, flags=["--web.enable-admin-api"], prefix=lab.command(user="root")
        ) as alone:
            time.sleep(SAMPLES_PER_CHUNK)
            sample_bytes, index_bytes = disk(lab, folder / "disk", alone)
        per_job = {node: count(server, f'{{instance="{node}",jobid!=""}}') / JOBS_PER_NODE for node in NODES}
        per_node = count(server, '{instance="n1",jobid=""}')
        return per_job, per_node, sample_bytes, index_bytes, memory_per_series(lab, folder, scraping)


def rule_seconds_per_job():
    """CPU time of one round of every rule, over jobs that are older than the longest window."""
    start = 1_700_000_040
    times = start + np.arange(0, CONFIG.level_window + 1800, CONFIG.interval)
    end, random = int(times[-1]), np.random.default_rng(0)
    series = [
        one
        for jobid in range(RULE_JOBS)
        for one in job_series(
            jobid,
            times,
            np.round(
                8 * GIB + random.uniform(0, 1e7, len(times)) + (times - start) * (jobid % 10 == 0) * 1e5
            ),
            node=f"n{jobid // JOBS_PER_NODE}",
            limit=12 * GIB,
            deadline_at=end + 86400,
            shmem=GIB,
            gpu=GIB,
        )
    ]
    rules = [rule for group in rule_file(CONFIG)["groups"] for rule in group["rules"]]
    with tempfile.TemporaryDirectory() as folder:
        backfill_with_rules(folder, series, CONFIG, start, end)
        with prometheus(folder) as server:
            process, rounds = psutil.Process(server.pid), 5
            before = sum(process.cpu_times()[:2])
            for rule in rules * rounds:
                server.query(f"count({rule['expr']})", time=end)
            return (sum(process.cpu_times()[:2]) - before) / rounds / RULE_JOBS


def main():
    per_job, per_node, sample_bytes, index_bytes, series_bytes = measure_on_slurm()
    rule_seconds = rule_seconds_per_job()
    series = per_job["n1"]
    daily_bytes = sample_bytes * 86400 / CONFIG.interval + index_bytes * 24 / BLOCK_HOURS
    print(f"Series for a job of 9 processes, with {len(recording_rules(CONFIG))} recorded: {series:g}")
    print(f"  with the optional capabilities: {per_job['n2']:g}; for a node itself: {per_node}")
    print(f"Disk: {sample_bytes:.2f} B a sample, {index_bytes:.0f} B of index a series and block")
    print(f"  so {size(series * daily_bytes)} a job and day")
    print(
        f"Memory: {size(series_bytes)} a series. Rules: {rule_seconds * 1000:.2f} ms of CPU a job and round"
    )
    print(f"\nWith {JOBS_PER_NODE} such jobs a node, each lasting {JOB_HOURS} h:")
    print(
        f"{'Nodes':>8}{'Series':>12}{'Samples/s':>12}{'Memory':>10}{f'{RETENTION_DAYS} days':>10}{'Rules':>8}"
    )
    for nodes in (100, 1000, 10_000):
        jobs = nodes * JOBS_PER_NODE
        live = jobs * series + nodes * per_node
        # Series stay in memory for up to one and a half blocks after their job ends.
        remembered = live + jobs * series * 1.5 * BLOCK_HOURS / JOB_HOURS
        print(
            f"{nodes:8,}{live:12,.0f}{live / CONFIG.interval:12,.0f}{size(remembered * series_bytes):>10}"
            f"{size(live * daily_bytes * RETENTION_DAYS):>10}{number(jobs * rule_seconds):>6} s"
        )


if __name__ == "__main__":
    main()
