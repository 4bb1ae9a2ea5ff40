"""A run from the exporter's stored metrics, by job ID or run ID."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from jobmem_analysis.model.run import Run
from jobmem_analysis.readers.prometheus import targets
from jobmem_analysis.readers.prometheus.api import ask
from jobmem_analysis.readers.prometheus.batches import Place, in_batches, matchers, measure, places_of
from jobmem_analysis.readers.prometheus.expression import read_expression
from jobmem_analysis.readers.prometheus.jobs import gather
from jobmem_analysis.readers.prometheus.labels import by_job
from jobmem_analysis.readers.prometheus.matrix import Series
from jobmem_analysis.readers.prometheus.node_attempts import Measured, NodeAttempt
from jobmem_analysis.readers.prometheus.promql import RANGED
from jobmem_analysis.readers.prometheus.settings import PREFIX, read_settings
from jobmem_analysis.readers.prometheus.store import MAX_SAMPLES, Period, Store
from jobmem_analysis.readers.prometheus.tracks import NODE_METRICS, PROCESS_METRICS, Details, build_track
from jobmem_exporter.base.catalogue import JOB_HELD, NODE_INFO, Metric, label
from jobmem_exporter.base.errors import InputError, NotFoundError, ServiceError
from jobmem_exporter.base.text import counted
from jobmem_exporter.base.units import duration, parse_duration

# Twice what Prometheus keeps by default, and within what Thanos and Mimir allow one query.
_DEFAULT_SINCE = "30d"
# Processes have many times the samples of their job, so large runs get them only where they grew most.
_DETAILED_NODES = 64
_DETAILED_PROCESS_ROWS = 1_000_000
_NO_DETAILS = (
    "This run is too large to read every node's processes, so only those of the nodes that grew most "
    "were read. A report on one task, or the job's dashboard, shows the others."
)
_CHECK_SECONDS = 10


def read_prometheus(
    url: str, target: str | None, *, query: str | None = None, since: str | None = None
) -> Run:
    """With neither a target nor a query, the latest run of the user who asks."""
    if query and (ranged := RANGED.fullmatch(query.strip())):
        query, since = ranged["query"], since or ranged["range"]
    store, now = Store(read_settings(url)), time.time()
    period = Period(now - parse_duration(since or _DEFAULT_SINCE, "--since"), now)
    if query is None:
        return _read_target(store, label(target) or targets.latest_of_user(store, period), period)
    if target:
        raise InputError("Give a job or --query, not both: the query's own labels choose what is read.")
    return read_expression(store, query.strip().encode(errors="replace").decode(), period)


def check_server(url: str) -> str:
    settings = read_settings(url)
    selector = Store(settings).selector(NODE_INFO)
    result = ask(settings, f"count by (instance) ({selector})", time.time(), _CHECK_SECONDS)
    if not isinstance(result, list) or not result:
        raise ServiceError(f"Prometheus at {settings.url} answers, but {_no_exporter(settings.matchers)}")
    return f"Prometheus at {settings.url} scrapes jobmem's exporter on {counted(len(result), 'node')}."


def _no_exporter(site_matchers: str) -> str:
    matching = f" that match {PREFIX}LABELS" if site_matchers else ""
    return (
        f"has no fresh metrics from `jobmem exporter`{matching}. "
        f"Check its scrape targets, and {PREFIX}TENANT on a shared server."
    )


def _read_target(store: Store, target: str, period: Period) -> Run:
    places = places_of(targets.find(store, target, period))
    measured = {
        one.on_node: one for some in measure(store, _all_nodes(store, places, period), period) for one in some
    }
    choice = targets.choose(gather(measured), target)
    if not choice.jobs:
        raise _not_found(store, target, period, seen=bool(places) and not measured)
    attempts = [attempt for job in choice.jobs for attempt in job]
    details = _read_details(
        store, [measured[on_node] for attempt in attempts for on_node in attempt.on_nodes]
    )
    tasks = []
    for attempt in attempts:
        tracks = [
            build_track(
                measured[on_node],
                attempt.started_at,
                details.get(on_node, {}),
                choice.notes if on_node in details else (*choice.notes, _NO_DETAILS),
            )
            for on_node in attempt.on_nodes
        ]
        tasks.append(attempt.as_task(tracks, period.end))
    run_id = next(filter(None, (attempt.label("run_id") for attempt in attempts)), None)
    return Run(tuple(tasks), run_id, "prometheus", title=None if run_id else f"job {target}")


def _all_nodes(store: Store, places: Sequence[Place], period: Period) -> list[Place]:
    """A run ID is only known on the nodes where a recorder ran; the job may have had more."""
    counts = [
        count
        for batch in in_batches(list({place.jobid: place for place in places}.values()))
        for count in store.summary("count", store.selector(JOB_HELD, matchers(batch)[0]), period)
    ]
    if (samples := sum(count.values.sum() for count in counts)) > MAX_SAMPLES:
        raise InputError(
            f"This run has {samples:,.0f} samples over its nodes, and one report takes {MAX_SAMPLES:,}. "
            f"""Name one task, choose nodes with {PREFIX}LABELS='instance=~"n1.*"', or use jobmem scan."""
        )
    return places_of(counts)


def _not_found(store: Store, target: str, period: Period, seen: bool) -> NotFoundError:
    server = f"Prometheus at {store.settings.url}"
    if seen:
        return NotFoundError(
            f"{server} knows {target}, but has no sample of its memory: it ended between two scrapes. "
            "Record so short a job with jobmem run or jobmem sbatch."
        )
    problem = f"{server} has no job or run called {target} in the last {duration(period.seconds)}."
    if not store.count(store.selector(NODE_INFO), Period(period.end - 600, period.end)):
        return NotFoundError(f"{problem} It also {_no_exporter(store.settings.matchers)}")
    return NotFoundError(
        f"{problem} Check the ID, or look further back with --since. An array task that jobmem did not "
        "wrap may be known only by its raw ID (sacct -o JobIDRaw)."
    )


def _read_details(store: Store, measured: Sequence[Measured]) -> dict[NodeAttempt, Details]:
    on_nodes = list(_worth_details(measured))
    life = Period(
        min(on_node.started_at for on_node in on_nodes), max(on_node.last_seen_at for on_node in on_nodes) + 1
    )
    places = [Place(on_node.jobid, on_node.instance) for on_node in on_nodes]
    of_jobs, of_nodes = matchers(places)
    details: dict[NodeAttempt, defaultdict[Metric, list[Series]]] = {
        on_node: defaultdict(list) for on_node in on_nodes
    }
    for metric in (*PROCESS_METRICS, *NODE_METRICS):
        per_job = "jobid" in metric.labels
        found = by_job(store.samples(store.selector(metric, of_jobs if per_job else "", of_nodes), life))
        for on_node in on_nodes:
            for origin in on_node.origins:
                details[on_node][metric] += found[on_node.jobid if per_job else "", origin]
    return dict(details)


def _worth_details(measured: Sequence[Measured]) -> Iterator[NodeAttempt]:
    def late_rise(one: Measured) -> float:
        held = one.columns["held_bytes"]
        return float(held[len(held) // 2 :].max() - held[: len(held) // 2 + 1].max())

    rows = 0.0
    for one in sorted(measured, key=late_rise, reverse=True)[:_DETAILED_NODES]:
        yield one.on_node
        rows += np.nansum(one.columns.get("processes", 0))
        if rows > _DETAILED_PROCESS_ROWS:
            return
