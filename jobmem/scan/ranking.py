"""Diagnoses every job that Prometheus saw in a period, a node at a time, and keeps only the figures."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from jobmem_analysis.diagnose import diagnose
from jobmem_analysis.model.diagnosis import Resource
from jobmem_analysis.model.growth import WORST_FIRST, Verdict
from jobmem_analysis.model.run import Run, Task
from jobmem_analysis.readers.prometheus.batches import Place, measure, places_of
from jobmem_analysis.readers.prometheus.jobs import Attempt, gather
from jobmem_analysis.readers.prometheus.node_attempts import Measured, NodeAttempt
from jobmem_analysis.readers.prometheus.promql import equals
from jobmem_analysis.readers.prometheus.store import Period, Store
from jobmem_analysis.readers.prometheus.tracks import build_track
from jobmem_exporter.base.catalogue import JOB_INFO, label


@dataclass(frozen=True)
class ScannedNode:
    on_node: NodeAttempt
    verdict: Verdict
    resource: Resource | None
    rate_per_second: float | None
    """In the resource's own unit."""
    held_bytes_per_second: float | None
    """Only where held memory leaks."""
    peak_held_bytes: int | None
    limit_bytes: int | None
    seconds_to_limit: float | None
    threatens_limit: bool | None

    @property
    def urgency(self) -> tuple[float, ...]:
        """Sorts the most urgent first."""
        return (
            WORST_FIRST.index(self.verdict),
            math.inf if self.seconds_to_limit is None else self.seconds_to_limit,
            -(self.held_bytes_per_second or 0),
            -(self.peak_held_bytes or 0) / (self.limit_bytes or math.inf),
        )


@dataclass(frozen=True)
class ScannedJob:
    """One attempt of one job or array task."""

    attempt: Attempt
    task: Task
    """Without its tracks."""
    nodes: Sequence[ScannedNode]
    """Worst first."""

    @property
    def running(self) -> bool:
        return self.task.ending == "running"

    @property
    def urgency(self) -> tuple[float, ...]:
        """Leaks come first: those that can still be stopped, then those that killed. Then other kills."""
        verdict, *rest = self.nodes[0].urgency
        leaks = self.nodes[0].verdict == "leak"
        return (not leaks, not (leaks and self.running), not self.attempt.oom_killed, verdict, *rest)


def scan(
    store: Store,
    period: Period,
    users: Sequence[str] = (),
    progress: Callable[[Sequence[Place]], Iterable[object]] = iter,
) -> list[ScannedJob]:
    """The most urgent first. `progress` is handed all the work, and is stepped as each part is done."""
    selectors = [store.selector(JOB_INFO, equals("user", label(user))) for user in users]
    places = places_of(
        info
        for selector in selectors or [store.selector(JOB_INFO)]
        for info in store.summary("count", selector, period)
    )
    nodes = {
        one.on_node: _diagnose_node(one, period.end)
        for _, measured in zip(progress(places), measure(store, places, period), strict=True)
        for one in measured
        if not users or one.on_node.info["user"] in users
    }
    jobs = [_summarise(attempt, nodes, period.end) for job in gather(nodes) for attempt in job]
    return sorted(jobs, key=lambda job: job.urgency)


def _diagnose_node(measured: Measured, now: float) -> ScannedNode:
    on_node = measured.on_node
    task = Attempt((on_node,)).as_task([build_track(measured, on_node.started_at, {})], now)
    node = diagnose(Run((task,), source="prometheus")).worst
    finding = node.findings[0] if node.findings else None
    return ScannedNode(
        on_node,
        node.verdict,
        finding.resource if finding else None,
        finding.rate_per_second if finding else None,
        node.held.rate_per_second if node.held.verdict == "leak" else None,
        node.peak_held_bytes,
        node.limit_bytes,
        node.forecast.seconds_to_limit if node.forecast else None,
        node.forecast.threatens_limit if node.forecast else None,
    )


def _summarise(attempt: Attempt, nodes: Mapping[NodeAttempt, ScannedNode], now: float) -> ScannedJob:
    worst_first = sorted((nodes[on_node] for on_node in attempt.on_nodes), key=lambda node: node.urgency)
    return ScannedJob(attempt, attempt.as_task((), now), worst_first)
