"""`scan --listen`: scans the running jobs again and again, and serves the latest verdicts."""

import logging
import time
from collections.abc import Sequence
from typing import NoReturn

from prometheus_client import Metric, registry

from jobmem.scan.ranking import ScannedJob, scan
from jobmem_analysis.readers.prometheus.jobs import is_running
from jobmem_analysis.readers.prometheus.store import Period, Store
from jobmem_exporter.base import catalogue
from jobmem_exporter.base.catalogue import label
from jobmem_exporter.base.errors import JobmemError
from jobmem_exporter.base.text import printable
from jobmem_exporter.serving.exposition import Page

# Every running job has a sample this recent, even at the slowest useful scrape interval.
_RECENT_SECONDS = 900

_log = logging.getLogger("jobmem")


class Scanner(registry.Collector):
    """One thread scans; any other may collect, and never waits for a scan."""

    def __init__(self, store: Store, users: Sequence[str]) -> None:
        self._store, self._users = store, users
        self._verdicts: list[Metric] = []
        self._health: list[Metric] = []

    def collect(self) -> list[Metric]:
        return self._verdicts + self._health

    def repeat(self, every_seconds: float) -> NoReturn:
        while True:
            started = time.monotonic()
            self.scan_once()
            took = time.monotonic() - started
            # Resting at least as long as it worked leaves the server half its time for others.
            time.sleep(max(every_seconds - took, took))

    def scan_once(self) -> None:
        """A failure keeps the last verdicts, so that alerts on them do not resolve and fire anew."""
        now, health = time.time(), Page()
        health.add(catalogue.SCAN_SUCCESS, (), 0)
        try:
            self._verdicts = _verdicts(
                scan(self._store, Period(now - _RECENT_SECONDS, now), self._users), now
            )
            health.add(catalogue.SCAN_SUCCESS, (), 1)
        except JobmemError as error:
            _log.warning("%s", printable(str(error)))
        except Exception:
            _log.exception("a scan failed")
        self._health = health.families()


def _verdicts(jobs: Sequence[ScannedJob], now: float) -> list[Metric]:
    page, seen = Page(), set()
    for job in jobs:
        for node in job.nodes:
            on_node = node.on_node
            labels = tuple(
                map(label, (on_node.jobid, on_node.node, job.task.user, job.attempt.label("run_id")))
            )
            if not (job.running and is_running(on_node, now)) or labels in seen:
                continue
            seen.add(labels)
            page.add(catalogue.SCAN_VERDICT, (*labels, node.verdict), 1)
            page.add(catalogue.SCAN_RATE, labels, node.held_bytes_per_second)
            page.add(catalogue.SCAN_TO_LIMIT, labels, node.seconds_to_limit)
    page.add(catalogue.SCAN_FINISHED, (), time.time())
    return page.families()
