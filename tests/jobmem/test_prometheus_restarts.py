"""A real exporter and real Prometheus, which both restart while real commands run."""

import json
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

import jobmem as api
from jobmem_exporter.base import catalogue
from jobmem_exporter.base.units import MIB
from tests.support import JOBMEM, free_port, jobmem, wait_for
from tests.support.prometheus import prometheus
from tests.support.scraping import Exporter

# It grows by the clock, so that a busy machine does not change its rate, until its input closes.
PROGRAM = """
import select, sys, time
kept, started = [b"x" * 50 * 2**20], time.monotonic()
print(flush=True)
while not select.select([sys.stdin], [], [], 0.1)[0]:
    while len(kept) < (time.monotonic() - started) * 10 * int(sys.argv[1]):
        kept.append(b"x" * (2**20 // 10))
"""
LEAK_MIB_PER_SECOND = 2


@contextmanager
def exporter_at(address):
    with subprocess.Popen(
        [JOBMEM, "exporter", "--listen", address], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield Exporter(process)
        finally:
            process.kill()


def test_a_restart_leaves_a_gap_and_changes_nothing_else(tmp_path):
    address, tag = f"127.0.0.1:{free_port()}", uuid.uuid4().hex
    rates = {f"leak-{tag}": LEAK_MIB_PER_SECOND, f"flat-{tag}": 0}

    def wait_for_samples(server, query, count):
        def fewest():
            counts = [float(one["value"][1]) for one in server.query(query)]
            return min(counts, default=0)

        goal = fewest() + count
        wait_for(lambda: fewest() >= goal, f"{count} more of {query}")

    measured = f'count_over_time({catalogue.JOB_HELD.name}{{jobid=~".*-{tag}"}}[1h])'
    failed = "count_over_time(up[1h]) - sum_over_time(up[1h])"
    options = {"targets": [address], "interval": "500ms"}
    with ExitStack() as commands:
        for run_id, rate in rates.items():
            command = [JOBMEM, "run", "--run-id", run_id, "--", sys.executable, "-c", PROGRAM, str(rate)]
            job = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            commands.enter_context(job).stdout.readline()
        with exporter_at(address), prometheus(tmp_path / "server", **options) as server:
            wait_for(lambda: len(server.query(measured)) == len(rates), "both commands to be scraped")
            wait_for_samples(server, measured, 10)
        with prometheus(tmp_path / "server", **options) as server:
            wait_for_samples(server, failed, 1)
            with exporter_at(address):
                wait_for_samples(server, measured, 10)
            wait_for_samples(server, failed, 6)
            with exporter_at(address):
                wait_for_samples(server, measured, 12)
                leak, flat = (api.diagnose(api.load(run_id, prometheus=server.url)) for run_id in rates)
                report = jobmem("report", leak.run.run_id, "--prometheus", server.url, "--json")
    for diagnosis, verdict in ((leak, "leak"), (flat, "stable")):
        (task,) = diagnosis.run.tasks
        (track,) = task.tracks
        assert (diagnosis.verdict, task.ending) == (verdict, "running")
        assert (np.diff(track.job["time_s"]) > 3).sum() >= 2
        assert "Prometheus has no samples" in track.notes[0]
        assert track.processes["process"].nunique() == 1
    # Scrapes this fast get repeats of a fresh exporter's first page, which are true steps in a ramp.
    # So only the flat command can be asked for no change point from the first gap on.
    assert all(at < flat.run.job["time_s"][9] for at in flat.worst.held.breaks_seconds)
    assert leak.worst.held.episodes == ()
    assert leak.findings[0].rate_per_second == pytest.approx(LEAK_MIB_PER_SECOND * MIB, rel=0.1)
    assert json.loads(report.stdout)["findings"][0]["processes"][0]["role"] == "main"
