"""Whether garbage that waits for the collector makes up much of what a job holds."""

import numpy as np

from jobmem_analysis.evidence.curve import Curve
from jobmem_analysis.model.columns import during, process_series, values
from jobmem_analysis.model.inspection import Inspection
from jobmem_analysis.model.inspection.contents import Contents, Garbage
from jobmem_analysis.model.run import Track
from jobmem_analysis.series.rises import Rise
from jobmem_analysis.series.thresholds import LARGE_BYTES
from jobmem_exporter.base.units import MIB
from jobmem_exporter.recording.inspection import GarbageRecord
from jobmem_exporter.recording.typed import Line

# The job must have come to hold this many times what it held without the garbage.
_GROWN_FACTOR = 1.75
# A census shows garbage if it is this share of its gain, and this much.
_GARBAGE_SHARE, _LEAST_GARBAGE_BYTES = 0.5, 16 * MIB
# A survey seldom comes just before a collection, and proves only a part of what is there.
_SURVEYED_SHARE = 0.3
# Garbage that no survey found to be smaller than this share of the most was left once, and does not pile up.
_VARIED_SHARE = 0.8


def garbage_rise(curve: Curve) -> Rise | None:
    """Returns the rise to the peak that garbage accounts for, if it is a large part of the job."""
    window = curve.window
    if curve.context.resource != "memory" or len(window.values) < 2:
        return None
    if not (found := _by_surveys(curve) or _by_censuses(curve)):
        return None
    first, before = found
    start, end, top = (
        float(window.seconds[first]),
        float(window.seconds[-1]),
        float(window.values[first:].max()),
    )
    if top < before + LARGE_BYTES[0]:
        return None
    rate = (top - before) / (end - start)
    return Rise(start, end, top - before, top, rate, (rate, rate), "stepwise")


def _by_surveys(curve: Curve) -> tuple[int, float] | None:
    """Returns the last row before the job outgrew what it would need without the garbage, and its value."""
    held, track = curve.window.values, curve.context.track
    garbage = piled_up(track, (), float(held.max())) if track else None
    if not garbage or garbage.total_bytes < LARGE_BYTES[0]:
        return None
    first = max(int(np.argmax(held > held.max() - garbage.total_bytes)) - 1, 0)
    return first, float(held[first])


def _by_censuses(curve: Curve) -> tuple[int, float] | None:
    """Returns the row where a census found garbage and the least held since, if the job about doubled."""
    window = curve.window
    since_s = next((each.since_s for each in curve.context.inspection.contents if _is_garbage(each)), np.inf)
    first = int(window.wall_seconds.searchsorted(since_s))
    if first >= len(window.values) - 1:
        return None
    before = float(window.lows[first:].min())
    return (first, before) if window.values[first:].max() >= _GROWN_FACTOR * before else None


def piled_up(track: Track, pids: tuple[int, ...], of_bytes: float, since_s: float = 0.0) -> Garbage | None:
    """Returns the most garbage that was weighed in these processes or in any, if it is much of `of_bytes`."""
    surveys = [
        Line(each.time_s, each.pid, each.record)
        for each in (track.inspection.other_lines if track.inspection else ())
        if isinstance(each.record, GarbageRecord) and (not pids or each.pid in pids)
    ]
    most = max(
        (each for each in surveys if each.time_s >= since_s), key=lambda each: each.record.size, default=None
    )
    if not most or min(each.record.size for each in surveys) > _VARIED_SHARE * most.record.size:
        return None
    found, processes = most.record, _like_processes(track, most.pid, most.time_s)
    garbage = Garbage(most.pid, found.size, processes, found.types, found.variable, found.collector_off)
    return garbage if garbage.total_bytes >= _SURVEYED_SHARE * of_bytes else None


def _like_processes(track: Track, pid: int, time_s: float) -> int:
    """Counts the processes of one's role and of about its size. Only one of them is surveyed."""
    rows = track.processes
    own = rows[rows["pid"] == pid] if len(rows) else rows
    if not len(own):
        return 1
    nearest = own.iloc[[int(np.abs(values(own, "time_s") - time_s).argmin())]]
    then = during(rows, *values(nearest, "time_s").repeat(2))
    sizes = process_series(then[then["role"] == nearest["role"].iloc[0]], "anon")
    return max(1, int((sizes >= process_series(nearest, "anon")[0] / 2).sum()))


def saw_garbage(inspection: Inspection, since_s: float) -> bool:
    """Whether any census since then found its new memory to be mostly garbage, however little that was."""
    return any(_is_garbage(each, 0) for each in inspection.contents if each.time_s >= since_s)


def _is_garbage(census: Contents, least_bytes: int = _LEAST_GARBAGE_BYTES) -> bool:
    share = sum(trail.share for trail in census.trails if trail.keeper == "garbage")
    return census.in_python and share > _GARBAGE_SHARE and share * census.gained_bytes >= least_bytes
