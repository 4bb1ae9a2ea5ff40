"""Diagnoses every job of a period, a node at a time, and keeps only the figures."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from jobmem_analysis.diagnose import diagnose
from jobmem_analysis.model.diagnosis import GRAVEST_FIRST, Resource, Severity
from jobmem_analysis.model.growth import WORST_FIRST, Verdict
from jobmem_analysis.model.run import Run, Task
from jobmem_analysis.readers import sacct
from jobmem_analysis.readers.prometheus.batches import Place, measure, places_of
from jobmem_analysis.readers.prometheus.client.promql import one_of
from jobmem_analysis.readers.prometheus.client.store import Period, Store
from jobmem_analysis.readers.prometheus.jobs import Attempt, Ledger, gather
from jobmem_analysis.readers.prometheus.neighbours import measure_neighbours
from jobmem_analysis.readers.prometheus.node_attempts import Measured, NodeAttempt
from jobmem_analysis.readers.prometheus.tracks import build_track
from jobmem_exporter.base.catalogue import JOB_INFO, label
from jobmem_exporter.base.errors import ServiceError

# One call lists every job of the period, which takes a large site's database a while.
SACCT_SECONDS = 60

Progress = Callable[[Sequence[Place]], Iterable[object]]


@dataclass(frozen=True)
class ScannedNode:
    on_node: NodeAttempt | None
    """None where only Slurm's accounting knows the job."""
    verdict: Verdict
    severity: Severity | None
    limit_bytes: int | None
    mechanism: str | None = None
    resource: Resource | None = None
    rate_per_second: float | None = None
    """In the resource's own unit."""
    held_bytes_per_second: float | None = None
    """Only where held memory leaks."""
    peak_held_bytes: int | None = None
    mean_held_bytes: float | None = None
    """Within the period."""
    required_bytes: int | None = None
    seconds_to_limit: float | None = None
    threatens_limit: bool | None = None

    @property
    def urgency(self) -> tuple[float, ...]:
        """Sorts the most urgent first."""
        return (
            GRAVEST_FIRST.index(self.severity),
            WORST_FIRST.index(self.verdict),
            not (self.on_node and self.on_node.oom_killed),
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
        """By severity. Within one, what can still be stopped comes first."""
        severity, *rest = self.nodes[0].urgency
        return (severity, not (self.nodes[0].severity and self.running), *rest)


class Scan(NamedTuple):
    jobs: list[ScannedJob]
    """The most urgent first."""
    missing: list[str]
    """A sentence for each source that failed."""


def scan(store: Store | None, period: Period, users: Sequence[str] = (), progress: Progress = iter) -> Scan:
    """`progress` is handed all the work, and is stepped as each part is done."""
    accounting = sacct.of_period(period.seconds, users, seconds=SACCT_SECONDS)
    ledger, missing = Ledger(accounting.records), []
    nodes: dict[NodeAttempt, ScannedNode] = {}
    if store is None and accounting.problem:
        raise ServiceError(f"There is nothing to scan: {accounting.problem}. Pass --prometheus URL.")
    if store is None:
        missing.append("Only sacct was asked, so there are no verdicts or peaks. Pass --prometheus URL.")
    else:
        try:
            nodes.update(diagnose_nodes(store, period, ledger, users, progress=progress))
        except ServiceError as error:
            if not (nodes or ledger.records):
                raise
            missing.append(f"{error} Jobs that were not read have only what sacct knows.")
    if accounting.problem and any(on_node.info["scheduler"] == "slurm" for on_node in nodes):
        missing.append(f"Arrays, names and most endings are unknown: {accounting.problem}.")
    records = _of_what_is_watched(ledger, nodes, bool(store and store.settings.matchers))
    jobs = [_summarise(attempt, nodes, period.end) for job in gather(nodes, records) for attempt in job]
    return Scan(sorted(jobs, key=lambda job: job.urgency), missing)


def _of_what_is_watched(
    ledger: Ledger, nodes: Collection[NodeAttempt], labels_chosen: bool
) -> list[sacct.Record]:
    """Slurm's database may hold other clusters than this server scrapes, and labels may choose some nodes."""
    matched = list(filter(None, map(ledger.record_of, nodes)))
    clusters = {record.cluster for record in matched}
    if labels_chosen:
        return matched
    return [record for record in ledger.records if record.cluster in clusters or not nodes]


def diagnose_nodes(
    store: Store,
    period: Period,
    ledger: Ledger,
    users: Sequence[str],
    jobids: Collection[str] | None = None,
    progress: Progress = iter,
) -> Iterator[tuple[NodeAttempt, ScannedNode]]:
    theirs = {record.job_id for record in ledger.records} if users and ledger.records else None
    ours = _measure_ours(store, period, users, jobids, progress)
    seen: set[str] = set()
    # The second is not begun until the first has filled `seen`.
    for measured in chain(ours, measure_neighbours(store, period, jobids or theirs, seen)):
        seen.add(measured.on_node.jobid)
        record = ledger.record_of(on_node := measured.on_node)
        if not users or (record.user if record else on_node.info["user"]) in users:
            yield on_node, _diagnose_node(measured, Attempt((on_node,), record=record), period)


def _measure_ours(
    store: Store, period: Period, users: Sequence[str], jobids: Collection[str] | None, progress: Progress
) -> Iterator[Measured]:
    whose = one_of("user", map(label, users)) if users else ""
    infos = store.summary("count", store.selector(JOB_INFO, whose), period)
    # Jobs of like length go together, as the shortest of a batch sets how far the server can thin them.
    lengths = {places_of([info])[0]: info.values.sum() for info in infos}
    places = sorted(
        (one for one in lengths if jobids is None or one.jobid in jobids), key=lengths.__getitem__
    )
    for _, measured in zip(progress(places), measure(store, places, period, thin=True), strict=True):
        yield from measured


def _diagnose_node(measured: Measured, attempt: Attempt, period: Period) -> ScannedNode:
    task = attempt.as_task([build_track(measured, attempt, {})], period.end)
    node = diagnose(Run((task,), source="prometheus")).worst
    finding = node.findings[0] if node.findings else None
    held = measured.columns["held_bytes"][measured.times >= period.start]
    return ScannedNode(
        measured.on_node,
        node.verdict,
        node.severity,
        node.limit_bytes,
        node.mechanism,
        finding.resource if finding else None,
        finding.rate_per_second if finding else None,
        node.held.rate_per_second if node.held.verdict == "leak" else None,
        node.peak_held_bytes,
        float(np.nanmean(held)) if np.isfinite(held).any() else None,
        node.required_bytes,
        node.forecast.seconds_to_limit if node.forecast else None,
        node.forecast.threatens_limit if node.forecast else None,
    )


def _summarise(attempt: Attempt, nodes: Mapping[NodeAttempt, ScannedNode], now: float) -> ScannedJob:
    worst_first = sorted((nodes[on_node] for on_node in attempt.on_nodes), key=lambda node: node.urgency)
    if attempt.record and not worst_first:
        severity: Severity | None = "critical" if attempt.oom_killed else None
        worst_first = [ScannedNode(None, "inconclusive", severity, attempt.record.limit_bytes)]
    return ScannedJob(attempt, attempt.as_task((), now), worst_first)
