"""Rises that a noisy curve hides, but that marked epochs, a holder or a managed heap show."""

import re
from dataclasses import replace

import numpy as np

from jobmem_analysis.evidence.curve import Curve
from jobmem_analysis.evidence.holders.bounds import (
    by_its_length,
    has_bound,
    holder_amounts,
    since_last_emptied,
)
from jobmem_analysis.model.columns import Floats, values
from jobmem_analysis.model.inspection.holders import HolderHistory
from jobmem_analysis.model.run import Track
from jobmem_analysis.series import thresholds as limits
from jobmem_analysis.series.rises import Rise
from jobmem_analysis.series.slope import slope
from jobmem_analysis.series.trend import keeps_rising

_NUMBER = re.compile(r"\d+")
# An item smaller than this is a number. Lists of those, such as losses, count only once they are large.
_LEAST_ITEM_BYTES = 256
# A holder must have been watched for this share of the run.
_WATCHED_SHARE = 1 / 3
# Holders with a bound account for a rise if they grow at this share of its pace.
_BOUNDED_SHARE = 2 / 3


def epoch_rise(curve: Curve) -> Rise | None:
    """Returns the rise, if the epochs' lowest levels keep rising. The first is start-up."""
    window, epochs = curve.window, _epoch_edges(curve.context.track) if curve.context.track else ()
    starts = np.unique(window.wall_seconds.searchsorted(epochs[1:]))
    starts = starts[:: len(starts) // (2 * limits.RISE_POINTS) + 1]
    if len(starts) <= curve.scale.steps:
        return None
    seconds, floors = window.seconds[starts[:-1]], np.minimum.reduceat(window.lows[: starts[-1]], starts[:-1])
    if not _rises_to_the_end(seconds, floors, curve.scale.enough(floors[-1], window.span)):
        return None
    rise, onset, end = Rise.through(seconds, floors, "stepwise"), *map(window.clock, (epochs[0], epochs[-1]))
    level = rise.level + rise.rate * (end - rise.end_seconds)
    return replace(rise, onset_seconds=onset, end_seconds=end, amount=rise.rate * (end - onset), level=level)


def holder_rise(curve: Curve) -> Rise | None:
    """Returns the rise of the fastest holder with no bound that grew to the end, by enough to matter."""
    window, in_memory = curve.window, curve.context.resource in ("anon", "memory")
    level, rises = float(window.values[-1]), []
    for holder in curve.context.inspection.holders:
        seconds, amounts = _readings(by_its_length(since_last_emptied(holder)), curve)
        if has_bound(holder) or len(seconds) < limits.BYTES.steps or _grows_in_bounded_part(holder, curve):
            continue
        items = holder.series.get("items")
        numbers = (
            in_memory
            and items
            and np.ptp(amounts) < min(_LEAST_ITEM_BYTES * np.ptp(items), limits.LARGE_BYTES[0])
        )
        if numbers or not _rises_to_the_end(seconds, amounts, min(curve.scale.least, limits.BYTES.least) / 2):
            continue
        rise = Rise.through(seconds, amounts)
        unseen = window.seconds[-1] - rise.end_seconds
        if rise.seconds < _WATCHED_SHARE * window.span or unseen > limits.ALIKE * np.diff(seconds).max():
            continue
        # If the whole is plainly not growing, the object is only being handed data that others held.
        late = window.seconds >= (rise.onset_seconds + rise.end_seconds) / 2
        whole = slope(window.seconds[late], window.lows[late])
        whole_may_grow = whole.rate + limits.ERRORS * whole.error > rise.rate / 2
        if whole_may_grow and rise.rate * limits.DOUBLING_SECONDS > level:
            rises.append(replace(rise, end_seconds=float(window.seconds[-1]), level=level))
    return max(rises, key=lambda rise: rise.rate, default=None)


def _grows_in_bounded_part(holder: HolderHistory, curve: Curve) -> bool:
    """Whether an attribute with a bound accounts for its growth, as a queue's buffer does."""
    gain = np.ptp(holder_amounts(holder, curve.context.resource))
    return any(
        part.pid == holder.pid
        and part.path.startswith(f"{holder.path}.")
        and has_bound(part)
        and np.ptp(holder_amounts(part, curve.context.resource)) >= _BOUNDED_SHARE * gain
        for part in curve.context.inspection.holders
    )


def heap_rise(curve: Curve) -> Rise | None:
    """Returns the rise of what a managed heap keeps after its collections."""
    heap, window = curve.context.heap, curve.window
    if not heap or heap.state != "rising":
        return None
    seconds = window.clock(heap.since_s) + np.array([0, heap.until_s - heap.since_s])
    rise = Rise.through(seconds, np.array([heap.first_bytes, heap.last_bytes]))
    return replace(rise, end_seconds=float(window.seconds[-1]), level=float(window.values[-1]))


def is_bounded(curve: Curve, rise: Rise) -> bool:
    """Whether holders that have a bound account for the later half of a rise."""
    rate, middle = 0.0, rise.end_seconds - rise.seconds / 2
    for holder in filter(has_bound, curve.context.inspection.holders):
        seconds, amounts = _readings(holder, curve)
        if len(seconds) > 1 and seconds[-1] > rise.onset_seconds:
            recent = min(len(seconds) - 2, int(seconds.searchsorted(middle)))
            rate += (amounts[-1] - amounts[recent]) / (seconds[-1] - seconds[recent])
    return rate > _BOUNDED_SHARE * rise.rate


def _rises_to_the_end(seconds: Floats, amounts: Floats, least_gain: float) -> bool:
    """Whether the amounts keep rising, and had not come to rest at the last reading."""
    rising = keeps_rising(seconds, amounts, least_gain)
    last_rate = (amounts[-1] - amounts[-2]) / (seconds[-1] - seconds[-2])
    return bool(rising and last_rate > limits.RESTING * rising.rate)


def _epoch_edges(track: Track) -> tuple[float, ...]:
    """Returns when each epoch began and the last ended. Epochs are the marks that repeat most seldom."""
    end = float(values(track.job, "time_s")[-1])
    repeats: dict[str, list[float]] = {}
    for mark in track.marks:
        words = (part.strip(" :=#/,_-").lower() for part in _NUMBER.split(mark.text))
        repeats.setdefault(next(filter(None, words), ""), []).append(mark.time_s)
    series = [
        times
        for name, times in repeats.items()
        if len(times) >= limits.BYTES.steps and ("epoch" in name or times[-1] - times[0] > end / 2)
    ]
    times = min(series, key=len, default=list[float]())
    return (*times, min(end, 2 * times[-1] - times[-2])) if times else ()


def _readings(holder: HolderHistory, curve: Curve) -> tuple[Floats, Floats]:
    """Returns the times of a holder's readings in the window, and what it kept at each."""
    times, wall = np.array(holder.times_s, float), curve.window.wall_seconds
    rows = (wall[0] <= times) & (times <= wall[-1]) & (np.diff(times, append=np.inf) > 0)
    amounts = holder_amounts(holder, curve.context.resource)
    return np.interp(times[rows], wall, curve.window.seconds), amounts[rows]
