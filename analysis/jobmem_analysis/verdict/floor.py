"""Memory that was taken and given back, and the floor that lies under it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jobmem_analysis.changepoints.fit import Indices
from jobmem_analysis.changepoints.slope import slope
from jobmem_analysis.model.columns import Floats

# A tooth starts where it last stood in the lowest quarter of its fall, since troughs are never quite level.
FOOT = 0.25
# The next tooth may be this much wider or taller than the earlier ones.
LEEWAY = 1.5
# This many like teeth are a sawtooth. It climbs if each stands higher by this share of a fall.
SAWTOOTH = 3
CLIMB = 0.1
# The floor spans at least teeth too narrow to tell apart, and at most a quarter of the run.
FLOOR_SHARES = (0.05, 0.25)


@dataclass(frozen=True)
class Tooth:
    start_seconds: float
    end_seconds: float
    trough: float
    fall: float

    @property
    def seconds(self) -> float:
        return (self.end_seconds - self.start_seconds) / (1 - FOOT)


def find_teeth(seconds: Floats, values: Floats, least: float) -> list[Tooth]:
    """Every fall of at least `least`, with the rise that led to it."""
    y, teeth = values.tolist(), []
    peak = trough = 0
    for index, value in enumerate([*y, np.inf]):
        fall = y[peak] - y[trough]
        if fall >= least and value - y[trough] >= max(least, FOOT * fall):
            start = peak
            while start and y[start] > y[trough] + FOOT * fall:
                start -= 1
            teeth.append(Tooth(seconds[start], seconds[trough], y[trough], fall))
            peak = trough = index
        elif value >= y[peak]:
            peak = trough = index
        elif value < y[trough] - (0.05 * fall if fall >= least else 0):
            trough = index
    return teeth


def precedents(teeth: list[Tooth], amount: float, start_seconds: float, end_seconds: float) -> int:
    """How often as much was gained and given back: for as long each time, or before and as long in all."""
    tall = [tooth for tooth in teeth if LEEWAY * tooth.fall >= amount]
    earlier = [tooth.seconds for tooth in tall if tooth.start_seconds < start_seconds]
    seconds = end_seconds - start_seconds
    return max(
        sum(LEEWAY * tooth.seconds >= seconds for tooth in tall), len(earlier) * (sum(earlier) >= seconds)
    )


def floor_points(seconds: Floats, lows: Floats, teeth: list[Tooth]) -> Indices:
    """The points that are lowest in some stretch as wide as a recurring tooth."""
    widths = sorted(tooth.seconds for tooth in _recurring(teeth))
    share = np.clip(LEEWAY * widths[-2] / (seconds[-1] - seconds[0]) if widths else 0, *FLOOR_SHARES)
    # Measured from the general slope, or the foot of each tooth would be lower than the next trough.
    settled = len(lows) // 10
    heights = lows - slope(seconds[settled:], lows[settled:]).rate * seconds
    lowest = sliding_window_view(heights, int(share * len(lows)) + 1).argmin(axis=1)
    return np.unique(lowest + np.arange(len(lowest)))


def is_climbing(teeth: list[Tooth], end_seconds: float, enough: float) -> bool:
    """Whether several wide teeth run to the end, each with a higher trough and peak than the last."""
    tall = _recurring(teeth)
    if len(tall) < SAWTOOTH or end_seconds - tall[-1].end_seconds > LEEWAY * (
        tall[-1].end_seconds - tall[-2].end_seconds
    ):
        return False
    return all(
        min(b.trough - a.trough, b.trough + b.fall - a.trough - a.fall) > max(enough / 2, CLIMB * a.fall)
        and b.seconds > (b.end_seconds - a.end_seconds) / 2
        for a, b in pairwise(tall)
    )


def _recurring(teeth: list[Tooth]) -> list[Tooth]:
    """Those of a height with the tallest few, if there is more than one."""
    if len(teeth) < 2:
        return []
    least = FOOT * sorted(tooth.fall for tooth in teeth)[-min(SAWTOOTH, len(teeth))]
    return [tooth for tooth in teeth if tooth.fall >= least]
