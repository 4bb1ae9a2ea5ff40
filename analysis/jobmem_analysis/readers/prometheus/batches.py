"""Finding the jobs of a period, and fetching their whole lives a bounded batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jobmem_analysis.readers.prometheus.client.promql import one_of
from jobmem_analysis.readers.prometheus.client.store import PIECE_SAMPLES, Period, Store
from jobmem_analysis.readers.prometheus.labels import by_job, own
from jobmem_analysis.readers.prometheus.matrix import Series
from jobmem_analysis.readers.prometheus.node_attempts import (
    JOB_METRICS,
    Measured,
    cut_into_attempts,
    without_replicas,
)
from jobmem_analysis.readers.prometheus.reduction import thinned
from jobmem_exporter.base.catalogue import JOB_HELD, JOB_START

# Keeps a selector short enough for the server to match quickly.
_BATCH_PLACES = 150
# How far back a job that runs into the period is followed.
_LONGEST_JOB_SECONDS = 366 * 86400


class Place(NamedTuple):
    """A job on one scrape target."""

    jobid: str
    instance: str


def places_of(series: Iterable[Series]) -> list[Place]:
    return sorted({_place(one) for one in series})


def _place(series: Series) -> Place:
    return Place(own(series.labels, "jobid"), series.labels.get("instance", ""))


def matchers(places: Sequence[Place]) -> tuple[str, str]:
    """They also match each of the jobs on the others' targets."""
    jobids, instances = zip(*places, strict=True)
    return one_of("jobid", jobids), one_of("instance", instances)


def in_batches(places: Sequence[Place]) -> Iterator[Sequence[Place]]:
    return (places[first : first + _BATCH_PLACES] for first in range(0, len(places), _BATCH_PLACES))


def measure(
    store: Store, places: Sequence[Place], period: Period, thin: bool = False
) -> Iterator[list[Measured]]:
    """For each place in turn, the attempts that reach into the period, each from its start."""
    for batch in in_batches(places):
        starts = store.summary("min", store.selector(JOB_START, *matchers(batch)), period)
        earliest = min([period.start, *(float(start.values.min()) for start in starts)])
        life = Period(max(earliest, period.start - _LONGEST_JOB_SECONDS), period.end)
        for measured in _fetch(store, batch, life, thin):
            yield [one for one in measured if one.on_node.last_seen_at >= period.start]


def _fetch(store: Store, places: Sequence[Place], life: Period, thin: bool) -> Iterator[list[Measured]]:
    selector = store.selector(JOB_HELD, *matchers(places))
    if len(places) > 1 and store.count(selector, life) > PIECE_SAMPLES:
        yield from _fetch(store, places[: len(places) // 2], life, thin)
        yield from _fetch(store, places[len(places) // 2 :], life, thin)
        return
    held = by_job(store.samples(selector, life))
    jobs = thinned(store, matchers(places), held, life) if thin else {}
    sampled = {_place(some[0]) for some in held.values()}
    raw = {_place(some[0]) for key, some in held.items() if key not in jobs}
    if rest := [place for place in places if place in raw or place not in sampled]:
        found = {
            metric: by_job(store.samples(store.selector(metric, *matchers(rest)), life))
            for metric in JOB_METRICS
            if metric != JOB_HELD
        } | {JOB_HELD: held}
        keys = {key for key in (*held, *found[JOB_START]) if key not in jobs}
        jobs |= {key: {metric: found[metric].get(key, []) for metric in JOB_METRICS} for key in sorted(keys)}
    attempts: dict[Place, list[Measured]] = {place: [] for place in places}
    for (jobid, origin), series in jobs.items():
        if (place := Place(jobid, dict(origin).get("instance", ""))) in attempts:
            attempts[place] += cut_into_attempts(jobid, origin, series)
    for measured in attempts.values():
        yield without_replicas(measured)
