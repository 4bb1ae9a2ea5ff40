"""A least-squares slope, with an error that allows for neighbours erring alike."""

import math
from typing import NamedTuple

import numpy as np

from jobmem_analysis.changepoints.fit import Indices
from jobmem_analysis.model.columns import Floats

# Slow wander shows in sums of a few residuals, even where fast noise hides it in single ones.
BLOCK_SIZES = (1, 4)
LEAST_BLOCKS = 5


class Slope(NamedTuple):
    rate: float
    error: float


def slope(seconds: Floats, values: Floats, phases: Indices | None = None) -> Slope:
    """`phases` numbers the points from 0. Each phase has its own level, and all share the slope."""
    t, y = _centred(seconds, phases), _centred(values, phases)
    spread = float(t @ t)
    if not spread:
        return Slope(0.0, math.inf)
    rate = float(t @ y) / spread
    residuals = y - rate * t
    variance = 0.0 if len(t) >= LEAST_BLOCKS else math.inf
    for size in BLOCK_SIZES:
        blocks = residuals[: len(t) // size * size].reshape(-1, size).sum(axis=1)
        if len(blocks) >= LEAST_BLOCKS and (squares := float(blocks @ blocks)) > 0:
            steps = blocks[1:] - blocks[:-1]
            alike = min(max(1 - float(steps @ steps) / (2 * squares), 0), 0.999)
            variance = max(variance, squares / (len(blocks) - 2) / size * (1 + alike) / (1 - alike))
    return Slope(rate, math.sqrt(variance / spread))


def _centred(series: Floats, phases: Indices | None) -> Floats:
    if phases is None:
        return series - float(series.sum()) / len(series)
    means: Floats = np.bincount(phases, series) / np.maximum(np.bincount(phases), 1)
    return series - means[phases]
