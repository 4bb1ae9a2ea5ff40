"""What kept rising in one process while the job grew."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import median

from jobmem_analysis.model.growth import Growth, growth_window
from jobmem_analysis.model.inspection import Inspection
from jobmem_analysis.model.inspection.holders import HeapSearch, HolderHistory
from jobmem_analysis.series.trend import LEAST_READINGS, keeps_rising

Point = tuple[float, float]

LEAST_LOOKS = LEAST_READINGS
# A holder that was last met before this share of the looks' time had gone by the end of the growth.
_STILL_THERE = 0.7
# The last looks may have come as the work was being wound up.
_LOOKS_WINDING_UP = 2
# A holder that is left with less than this share has been emptied.
_EMPTIED = 0.1
# One that is empty at more than this share of the looks is being used that way.
_MOST_MISSED = 0.4


@dataclass(frozen=True)
class Looks:
    """The inspector's searches of one process's heap during a growth, and the holders that they met."""

    search: HeapSearch
    holders: tuple[HolderHistory, ...]
    times_s: tuple[float, ...]
    after_s: tuple[float, float]
    """From the end of the growth to the end of the work. Any exit empties every holder."""

    @classmethod
    def during(cls, inspection: Inspection, search: HeapSearch, growth: Growth) -> "Looks":
        """Returns the looks during the growth, and their neighbours only to make up the number."""
        start, end = growth_window(growth)
        looks = [time for time in search.times_s if time <= end]
        since = sum(time >= start for time in looks)
        looks = looks[-max(since, LEAST_LOOKS) :] if since else []
        if since and len(looks) < LEAST_LOOKS:
            looks = list(search.times_s[:LEAST_LOOKS])
        holders = tuple(holder for holder in inspection.holders if holder.pid == search.pid)
        return cls(search, holders, tuple(looks), (end, growth.end_seconds))

    def points(self, holder: HolderHistory, *measures: str) -> list[Point]:
        """Returns the sum of the measures at the looks that met the holder."""
        return [
            (holder.times_s[at], sum(holder.series[name][at] for name in measures if name in holder.series))
            for at in self._rows(holder)
        ]

    def latest(self, holder: HolderHistory, *measures: str) -> float:
        points = self.points(holder, *measures)
        return points[-1][1] if points else 0.0

    def rate(self, holder: HolderHistory, *measures: str) -> float:
        """Returns the measures' growth per second if they kept rising, and otherwise zero."""
        points = self.points(holder, *measures)
        if rate := self._steady_rate(points):
            return rate
        # A large container's size is estimated from a few of its items, but its length is exact.
        if measures == ("items",) or not (items_rate := self.rate(holder, "items")):
            return 0.0
        lengths = self.points(holder, "items")
        sizes = [amount / items for (_, amount), (_, items) in zip(points, lengths, strict=True) if items]
        return items_rate * median(sizes) if points[-1][1] > points[0][1] else 0.0

    def was_released(self, holder: HolderHistory, *measures: str) -> bool:
        """Whether the holder was emptied between the end of the growth and the end of the work."""
        grown_s, worked_s = self.after_s
        row = bisect_right(holder.times_s, worked_s) - 1
        if row < 0 or grown_s >= worked_s:
            return False
        left = sum(holder.series[name][row] for name in measures if name in holder.series)
        return left < _EMPTIED * self.latest(holder, *measures)

    def _rows(self, holder: HolderHistory) -> list[int]:
        if not self.times_s:
            return []
        rows = [at for at, time in enumerate(holder.times_s) if self.times_s[0] <= time <= self.times_s[-1]]
        bulk = [sum(values[at] for values in holder.series.values()) for at in rows]
        for _ in range(_LOOKS_WINDING_UP):
            if rows and bulk[len(rows) - 1] < _EMPTIED * max(bulk):
                rows.pop()
        # A list that is swapped out for a moment comes back longer, as one that was emptied seldom does.
        missed = {
            rows[at]
            for at, before in zip(range(1, len(rows) - 1), accumulate(bulk, max), strict=False)
            if bulk[at] < _EMPTIED * before and max(bulk[at + 1 : at + 3]) > before
        }
        return [row for row in rows if row not in missed] if len(missed) <= _MOST_MISSED * len(rows) else rows

    def _steady_rate(self, points: Sequence[Point]) -> float:
        if len(points) < LEAST_LOOKS:
            return 0.0
        seconds, amounts = zip(*points, strict=True)
        start, end = self.times_s[0], self.times_s[-_LOOKS_WINDING_UP]
        rising = seconds[-1] >= start + _STILL_THERE * (end - start) and keeps_rising(seconds, amounts)
        return rising.rate if rising else 0.0


def encloses(outer: HolderHistory, inner: HolderHistory) -> bool:
    """Whether `inner` is a part of `outer`. A context variable and its list go by the same path."""
    if "copied" in outer.series:
        return False  # It has no named parts, and in R `df.scaled` is just another variable.
    wraps = outer.path == inner.path and "items" in inner.series and "items" not in outer.series
    return outer.pid == inner.pid and (wraps or inner.path.startswith((f"{outer.path}.", f"{outer.path}[")))
