"""Node attempts on nodes, gathered into attempts, and attempts into jobs. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jobmem_analysis.model.run import Ending, Task, Track
from jobmem_analysis.readers.prometheus.node_attempts import NodeAttempt
from jobmem_analysis.readers.prometheus.store import LOOKBACK_SECONDS
from jobmem_exporter.base.schedulers import whole_number

# A requeued job seldom waits longer than this, and a job ID seldom comes round again sooner.
_LONGEST_REQUEUE_SECONDS = 7 * 86400
# A slowly scraped job is taken to run on until it has missed this many scrapes.
_MISSED_SCRAPES = 3


@dataclass(frozen=True, eq=False)
class Attempt:
    """One attempt of a job, on all of its nodes."""

    on_nodes: tuple[NodeAttempt, ...]
    number: int = 0
    requeued: bool = False

    @property
    def first(self) -> NodeAttempt:
        return self.on_nodes[0]

    @property
    def started_at(self) -> float:
        return self.first.started_at

    @property
    def last_seen_at(self) -> float:
        return max(on_node.last_seen_at for on_node in self.on_nodes)

    @property
    def deadline_at(self) -> float | None:
        return next((on_node.deadline_at for on_node in self.on_nodes if on_node.deadline_at), None)

    def label(self, name: str) -> str | None:
        """An info label, from whichever node knows it."""
        return next((on_node.info[name] for on_node in self.on_nodes if on_node.info[name]), None)

    @property
    def oom_killed(self) -> bool:
        return any(on_node.oom_killed for on_node in self.on_nodes)

    def ending(self, now: float) -> Ending:
        if not self.requeued and any(is_running(on_node, now) for on_node in self.on_nodes):
            return "running"
        if self.oom_killed:
            return "oom-kill"
        if self.requeued:
            return "requeued"
        return "timeout" if self.deadline_at and self.last_seen_at >= self.deadline_at else "unknown"

    def as_task(self, tracks: Iterable[Track], now: float) -> Task:
        return Task(
            tuple(tracks),
            job_id=self.first.jobid if self.first.scheduled else None,
            array_job_id=self.label("array_job_id"),
            array_index=whole_number(self.label("array_index")),
            attempt=self.number,
            name=self.label("job_name"),
            user=self.label("user"),
            ending=self.ending(now),
            started_at=self.started_at,
            time_limit_seconds=self.deadline_at - self.started_at if self.deadline_at else None,
            scheduler=self.label("scheduler"),
        )


Job = Sequence[Attempt]
"""In order of time."""


def is_running(on_node: NodeAttempt, now: float) -> bool:
    silence = now - on_node.last_seen_at
    return not on_node.ended and silence <= max(LOOKBACK_SECONDS, _MISSED_SCRAPES * on_node.interval_seconds)


def gather(on_nodes: Iterable[NodeAttempt]) -> list[Job]:
    """The jobs, in the order in which they started."""
    namesakes: defaultdict[object, list[list[NodeAttempt]]] = defaultdict(list)
    for on_node in sorted(on_nodes, key=lambda on_node: (on_node.started_at, on_node.node)):
        groups = namesakes[on_node.jobid, on_node.cluster, on_node.scheduled]
        if group := next((group for group in reversed(groups) if _joins(on_node, group)), None):
            group.append(on_node)
        else:
            groups.append([on_node])
    jobs: list[list[Attempt]] = []
    for groups in namesakes.values():
        attempts = [Attempt(tuple(group)) for group in groups]
        jobs.append(attempts[:1])
        for attempt in attempts[1:]:
            if _follows(jobs[-1][-1], attempt):
                jobs[-1].append(attempt)
            else:
                jobs.append([attempt])
    return sorted(map(_numbered, jobs), key=lambda job: job[0].started_at)


def _joins(on_node: NodeAttempt, group: Sequence[NodeAttempt]) -> bool:
    """The nodes of one attempt overlap in time. Without a scheduler, each command is on its own."""
    if not on_node.scheduled or _differ(Attempt((on_node,)), Attempt(tuple(group)), "user", "attempt"):
        return False
    # Another node may have lived on for up to an interval after it was last seen.
    return any(
        on_node.started_at
        <= other.last_seen_at + (other.interval_seconds if other.node != on_node.node else 0)
        for other in group
    )


def _follows(earlier: Attempt, later: Attempt) -> bool:
    """Whether `later` is a requeue, and not another job with the same ID."""
    if not later.first.scheduled or later.label("attempt") == "0":
        return False
    if _differ(earlier, later, "user", "run_id", "job_name", "array_job_id"):
        return False
    return later.started_at - earlier.last_seen_at < _LONGEST_REQUEUE_SECONDS


def _differ(one: Attempt, other: Attempt, *names: str) -> bool:
    """A label that one of them lacks, as on a node where nothing has run yet, is no difference."""
    return any(len({one.label(name), other.label(name)} - {None}) > 1 for name in names)


def _numbered(attempts: Sequence[Attempt]) -> Job:
    job: list[Attempt] = []
    for attempt in attempts:
        number = whole_number(attempt.label("attempt")) or (job[-1].number + 1 if job else 0)
        job.append(Attempt(attempt.on_nodes, number, requeued=attempt is not attempts[-1]))
    return job
