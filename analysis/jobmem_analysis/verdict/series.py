"""A series of any length as a short curve, with its fit by constant and linear pieces."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jobmem_analysis.changepoints.fit import Indices, cheapest, fitted, noise, running_sums
from jobmem_analysis.model.columns import Floats

# Enough to place an onset within 1% of the run, and few enough for an exact search in a millisecond.
BINS = 100
# Imports and set-up take up to this long or this share of the run, but no more than a third of it.
STARTUP_SECONDS = 15.0
STARTUP_SHARE = 0.05
# A piece of the fit must explain this many variances of the noise: about 3 log(BINS).
PIECE_PRICE = 14
# Noise does not reach this many standard deviations.
SPIKE = 4


@dataclass(frozen=True)
class Curve:
    seconds: Floats
    values: Floats
    resolution: float
    """Detail smaller than this is not worth a piece."""

    @cached_property
    def startup_end(self) -> float:
        span = float(self.seconds[-1] - self.seconds[0])
        return float(self.seconds[0]) + max(STARTUP_SHARE * span, min(span / 3, STARTUP_SECONDS))

    @cached_property
    def _penalty(self) -> float:
        return PIECE_PRICE * max(noise(self.values), self.resolution) ** 2

    @cached_property
    def edges(self) -> Indices:
        sums = running_sums(self.seconds, self.values)
        return cheapest(sums, np.arange(len(self.values) + 1), self._penalty)

    @cached_property
    def fit(self) -> Floats:
        return fitted(self.seconds, self.values, self.edges, self._penalty)

    @cached_property
    def grid(self) -> Floats:
        """Evenly spaced times, so that a share of the points is a share of the run."""
        return np.linspace(self.seconds[0], self.seconds[-1], len(self.seconds))

    @cached_property
    def even(self) -> Floats:
        """The fit at the times of `grid`."""
        return np.interp(self.grid, self.seconds, self.fit)


def without_spikes(values: Floats) -> Floats:
    """Excursions of one or two points give way to the median of their neighbours. Steps and ramps stay."""
    if len(values) < 5:
        return values
    middle = np.sort(sliding_window_view(values, 5))[:, 2]
    smooth = values.copy()
    # The tip of a tooth is no spike: it has a different level on each side.
    least = np.maximum(SPIKE * noise(values), np.abs(values[4:] - values[:-4]))
    np.copyto(smooth[2:-2], middle, where=np.abs(values[2:-2] - middle) > least)
    return smooth


def bin_starts(seconds: Floats) -> Indices:
    """The first sample of each equal stretch of time that has any."""
    if len(seconds) <= BINS:
        return np.arange(len(seconds))
    return np.unique(seconds.searchsorted(np.linspace(seconds[0], seconds[-1], BINS, endpoint=False)))


def bin_means(series: Floats, starts: Indices) -> Floats:
    return np.add.reduceat(series, starts) / np.diff(starts, append=len(series))
