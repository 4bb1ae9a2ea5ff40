"""Reads a series twice, by its level and by the floor under its teeth, and keeps the surer reading."""

from dataclasses import dataclass

import numpy as np

from jobmem_analysis.changepoints.fit import Indices, median
from jobmem_analysis.changepoints.slope import slope
from jobmem_analysis.model.columns import Floats
from jobmem_analysis.model.growth import Episode
from jobmem_analysis.verdict.episodes import find_episodes
from jobmem_analysis.verdict.fills import fill_under_spikes
from jobmem_analysis.verdict.floor import Tooth, find_teeth, floor_points, precedents
from jobmem_analysis.verdict.rising_end import LEAST_POINTS, Trend, final_trend
from jobmem_analysis.verdict.scale import Scale
from jobmem_analysis.verdict.series import Curve, bin_means, bin_starts, without_spikes

# The fit follows detail down to this share of the growth that matters.
RESOLUTION = 0.05
# Samples miss the very bottom of a tooth by a varying amount, so a floor must gain this share of it.
FLOOR_GAIN = 0.25
# A floor that rises slower than this share of the level shows that only the teeth are growing.
FLOOR_PACE = 0.4
# Growth of this many times the height of the teeth is plain without a look at the floor.
DWARFS = 16
# The level at the end is taken from this share of the growth, so that one spike does not set it.
RECENT_SHARE = 0.12


@dataclass(frozen=True)
class Reading:
    level: Curve
    starts: Indices
    """The first sample behind each point of `level`."""
    teeth: list[Tooth]
    episodes: list[Episode]
    trend: Trend | None
    repeated: bool
    """A rise like `trend` was given back once before."""
    end_value: float
    swing: float


def read(seconds: Floats, values: Floats, floor: Floats, scale: Scale, enough: float) -> Reading:
    starts = bin_starts(seconds)
    level = Curve(bin_means(seconds, starts), without_spikes(bin_means(values, starts)), RESOLUTION * enough)
    lows, highs = np.minimum.reduceat(floor, starts), np.maximum.reduceat(values, starts)
    teeth = find_teeth(level.seconds, level.values, enough / 2)
    # What each point's peak gave back. Growth within a bin, or a lasting step, gives back nothing.
    given_back = np.maximum.reduceat(values - np.minimum.accumulate(floor[::-1])[::-1], starts)
    height = float(np.sort(given_back)[len(starts) * 5 // 6])

    def repeats(trend: Trend) -> int:
        return precedents(teeth, trend.amount, trend.onset_seconds, seconds[-1])

    curve, trend = level, final_trend(level, scale)
    if trend and repeats(trend) > 1:
        trend = None
    dwarfed = trend is not None and not trend.fading and trend.amount > DWARFS * height
    if height > enough / 2 and not dwarfed:
        points = floor_points(level.seconds, lows, teeth)
        under = Curve(level.seconds[points], lows[points], level.resolution)
        lower = final_trend(under, scale) if len(points) >= LEAST_POINTS else None
        if lower and _is_convincing(under, lower, height) and not repeats(lower):
            if not trend or trend.fading or lower.rate_error < trend.rate_error / 2:
                curve, trend = under, lower
        elif trend and _stays_behind(under, trend, level.startup_end):
            trend = None
    episodes = find_episodes(level, teeth, scale)
    if fill := fill_under_spikes(level, lows, teeth, scale):
        start, end = fill.episode.start_seconds, fill.episode.end_seconds
        before = [episode for episode in episodes if episode.end_seconds < start]
        episodes = [*before, fill.episode, *(episode for episode in episodes if episode.start_seconds > end)]
        teeth = [tooth for tooth in teeth if tooth.end_seconds > end]  # The fill is why the others climbed.
        if not trend or trend.fading or (trend.onset_seconds < end and not fill.later):
            curve, trend = fill.floor, fill.later
    if not trend:
        return Reading(level, starts, teeth, episodes, None, False, float(level.fit[-1]), 0.0)
    end_value = _end_value(curve, trend, float(seconds[-1]))
    above = highs - (end_value + trend.rate * (level.seconds - seconds[-1]))
    recent = level.seconds >= (trend.onset_seconds + seconds[-1]) / 2
    swing = float(np.minimum(above, given_back)[recent].max(initial=0))
    return Reading(level, starts, teeth, episodes, trend, repeats(trend) > 0, end_value, swing)


def _is_convincing(under: Curve, trend: Trend, height: float) -> bool:
    """A floor has so few points that one step among them can pass for a slope."""
    largest_step = np.diff(under.values[under.seconds >= trend.onset_seconds]).max()
    return not trend.fading and trend.amount > max(FLOOR_GAIN * height, 2 * largest_step)


def _stays_behind(under: Curve, trend: Trend, startup_end: float) -> bool:
    inside = under.seconds >= max(trend.onset_seconds, startup_end)
    if np.count_nonzero(inside) < LEAST_POINTS:
        return False
    line = slope(under.seconds[inside], under.values[inside])
    return line.rate + line.error < FLOOR_PACE * trend.rate


def _end_value(curve: Curve, trend: Trend, end_seconds: float) -> float:
    carried = curve.fit + trend.rate * (end_seconds - curve.seconds)
    if trend.shape == "stepwise":
        return float(carried[-1])
    since = curve.seconds[-1] - RECENT_SHARE * (end_seconds - trend.onset_seconds)
    return median(carried[curve.seconds >= since])
