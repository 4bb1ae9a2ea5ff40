"""What kept rising in one process while the leak went on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from jobmem_analysis.causes.holders.records import Look, Place, Probed
from jobmem_analysis.model.growth import Growth

# Two looks cannot tell a leak from one step or one tooth of a saw.
LEAST_LOOKS = 3
# A rise counts if it is this share of the whole, and falls may undo this share of the rises.
_REAL_RISE = 0.03
_MOST_UNDONE = 0.25
# The last look may have come as the work was being wound up.
_LATEST_LOOKS = 2


@dataclass(frozen=True)
class Evidence:
    process: Probed
    looks: tuple[Look, ...]

    @classmethod
    def during(cls, process: Probed, growth: Growth) -> "Evidence":
        """The looks since the onset, and earlier ones only to make up the number."""
        looks = [look for look in process.looks if look.time_s <= growth.end_seconds]
        since = sum(look.time_s >= (growth.onset_seconds or 0) for look in looks)
        return cls(process, tuple(looks[-max(since, LEAST_LOOKS) :]) if since else ())

    @cached_property
    def places(self) -> list[Place]:
        latest = {key: place for look in self.looks[-_LATEST_LOOKS:] for key, place in look.growers.items()}
        return list(latest.values())

    def rate(self, place: Place, *measures: str) -> float:
        """Per second, of the measures together, if they kept rising; otherwise zero."""
        series = [place.series[name] for name in measures if name in place.series]
        return _steady_rate(
            self._points({look: sum(each[look] for each in series) for look in series[0]} if series else {})
        )

    def always(self, place: Place, measure: str) -> bool:
        points = self._points(place.series.get(measure, {}))[-LEAST_LOOKS:]
        return len(points) == LEAST_LOOKS and all(value > 0 for _, value in points)

    def steady_total_rate(self, name: str) -> float:
        return _steady_rate(self._totals(name))

    def total_rate(self, name: str) -> float | None:
        """The median of the rates between all pairs of looks, as work in hand makes a total jump about."""
        points = self._totals(name)
        if len(points) < LEAST_LOOKS:
            return None
        rates = sorted((b[1] - a[1]) / (b[0] - a[0]) for at, a in enumerate(points) for b in points[at + 1 :])
        return rates[len(rates) // 2]

    def _totals(self, name: str) -> list[tuple[float, float]]:
        return [(look.time_s, look.totals[name]) for look in self.looks if name in look.totals]

    def _points(self, by_look: Mapping[int, float]) -> list[tuple[float, float]]:
        return [(look.time_s, by_look[look.number]) for look in self.looks if look.number in by_look]


def _steady_rate(points: Sequence[tuple[float, float]]) -> float:
    if len(points) < LEAST_LOOKS:
        return 0.0
    (start, first), (end, last) = points[0], points[-1]
    changes = [(later[0], later[1] - earlier[1]) for earlier, later in pairwise(points)]
    risen = sum(change for _, change in changes if change > 0)
    rises = [time for time, change in changes if change > _REAL_RISE * risen]
    if len(rises) < 2 or rises[-1] < (start + end) / 2 or last - first < (1 - _MOST_UNDONE) * risen:
        return 0.0
    return (last - first) / (end - start)
