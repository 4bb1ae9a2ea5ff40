"""A window as a short curve: the floor under its teeth, divided at its change points."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from jobmem_analysis.changepoints.fit import Indices, fitted, noise
from jobmem_analysis.changepoints.search import change_points
from jobmem_analysis.changepoints.slope import slope
from jobmem_analysis.model.columns import Floats
from jobmem_analysis.verdict import thresholds as limits
from jobmem_analysis.verdict.window import Window

Flags = NDArray[np.bool_]


class Teeth(NamedTuple):
    height: float
    width: int
    """In points."""


@dataclass(frozen=True)
class Floor:
    window: Window
    seconds: Floats
    values: Floats
    least: float
    """Smaller changes are of no interest."""
    tooth_height: float = 0.0

    @cached_property
    def edges(self) -> Indices:
        """The first point of each segment, and the number of points."""
        t, y = self.seconds, self.values
        found = np.array([0, *change_points(t, y), len(t)])
        # Beside the climb from nothing at the start, all else looks small, so the rest is divided again.
        first = found[found <= limits.EDGE_SHARE * len(t)][-1]
        if first and self.least < np.ptp(y[first:]) < np.ptp(y) / 2:
            found = np.array(
                [
                    *found[found <= first],
                    *(first + np.array(change_points(t[first:], y[first:]), int)),
                    len(t),
                ]
            )
        return found

    @cached_property
    def grid(self) -> Floats:
        """Evenly spaced times, so that a share of the points is a share of the time."""
        count = min(limits.POINTS, len(self.window.seconds))
        return np.linspace(self.seconds[0], self.seconds[-1], count)

    @cached_property
    def fit(self) -> Floats:
        """The segments' lines, at the times of `grid`."""
        lines = fitted(self.seconds, self.values, self.edges, 2 * noise(self.values) ** 2)
        return np.interp(self.grid, self.seconds, lines)


def floor_of(window: Window, enough: float) -> Floor:
    """The level itself if there are no teeth. Where dips recur instead, the level that they dip from."""
    edges = np.linspace(window.seconds[0], window.seconds[-1], limits.POINTS, endpoint=False)
    few = len(window.seconds) <= limits.POINTS
    starts = np.arange(len(window.seconds)) if few else np.unique(window.seconds.searchsorted(edges))
    counts = np.diff(starts, append=len(window.seconds))
    seconds, level = (np.add.reduceat(each, starts) / counts for each in (window.seconds, window.values))
    lows, highs = np.minimum.reduceat(window.lows, starts), np.maximum.reduceat(window.values, starts)
    if len(lows) > 1 and lows[0] < lows[1:].min():
        lows[0] = level[0]  # The least that a job holds in its first moments is nothing.
    if noise(lows) < noise(level) / 2 > enough / limits.POINTS:  # Teeth that are narrower than a point.
        level = lows
    least = max(enough / 2, limits.TOOTH_NOISES * min(noise(level), noise(window.values)))
    peaks, dips = _teeth(level, least), _teeth(-level, least)
    if dips and (not peaks or (2 * dips.width < peaks.width and limits.ALIKE * dips.height > peaks.height)):
        teeth, side, extremes = dips, -1, highs
    elif peaks:
        teeth, side, extremes = peaks, 1, lows
    else:
        return Floor(window, seconds, level, enough)
    settled = np.ptp(level[len(level) // 3 :])
    if teeth.height < limits.NOTABLE_SHARE * settled:  # The growth dwarfs them.
        return Floor(window, seconds, level, enough)
    points = _lowest_points(seconds, side * extremes, teeth)
    return Floor(window, seconds[points], extremes[points], enough, teeth.height)


def stretches(flags: Flags) -> list[slice]:
    """Each unbroken run of true flags."""
    return [found[0] for found in ndimage.find_objects(ndimage.label(flags)[0])]


def _teeth(level: Floats, least: float) -> Teeth | None:
    """The peaks that a morphological opening removes, if they recur."""
    above = level - ndimage.grey_opening(
        level, size=(int(limits.EDGE_SHARE * len(level)) | 1,), mode="nearest"
    )
    if above.max() < least:
        return None
    found = stretches(above > limits.RESTING * ndimage.maximum_filter1d(above, len(level) // 8 | 1))
    heights = np.array([above[tooth].max() for tooth in found])
    if len(found) < limits.SEVERAL or (height := float(np.sort(heights)[-limits.SEVERAL])) < least:
        return None
    widths = np.array([tooth.stop - tooth.start for tooth in found])[
        (heights > height / 2) & (limits.RESTING * heights <= height)
    ]
    return Teeth(height, int(np.sort(widths)[-2:][0]))


def _lowest_points(seconds: Floats, lows: Floats, teeth: Teeth) -> Indices:
    """Those that are lowest in some stretch wider than a tooth, and those that lie in line with them."""
    # Measured from the general slope, or the foot of each tooth would be lower than the next trough.
    settled = len(lows) // 10
    heights = lows - slope(seconds[settled:], lows[settled:]).rate * seconds
    size = int(min(limits.ALIKE * (teeth.width + 2), limits.EDGE_SHARE * len(lows))) | 1
    opened = ndimage.grey_opening(heights, size=(size,), mode="constant", cval=-np.inf)
    touching = np.flatnonzero(heights <= opened)
    line = np.interp(seconds, seconds[touching], lows[touching])
    near: Indices = np.flatnonzero(lows - line <= limits.SLIGHT * teeth.height)
    if len(near) > limits.EDGE_SHARE * len(lows):  # Between spikes it is in view, however it bends.
        plain = ndimage.grey_opening(lows, size=(size,), mode="constant", cval=-np.inf)
        near = np.union1d(near, np.flatnonzero(lows <= plain))
    else:
        near = touching
    if len(near) > 1 and near[0] == 0 < near[1] - 1 and heights[near[1]] - heights[0] > teeth.height / 2:
        near = near[1:]  # A lone first point, far below the next, is start-up.
    # No trough follows the last points. If they stand far above any tooth, they are the floor.
    beyond = np.flatnonzero(
        np.minimum.accumulate(lows[::-1])[::-1] > line[-1] + limits.TOOTH_NOISES * teeth.height
    )
    near = np.union1d(near, np.arange(near[-1], len(lows))) if len(beyond) >= limits.RISE_POINTS else near
    return near if len(near) >= limits.SEVERAL else np.arange(len(lows))
