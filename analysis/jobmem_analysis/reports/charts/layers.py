"""The parts that several charts share."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jobmem_analysis.reports.charts.model import SLICES, Chart, Layer, Limit
from jobmem_analysis.reports.thinning import thin
from jobmem_exporter.base.units import size

HEADROOM = 1.08
# A limit further above the curve than this would flatten it, so it is named and not drawn.
_FARTHEST_LIMIT = 4


def line(
    label: str | None, colour: str, seconds: ArrayLike, values: ArrayLike, slices: int = SLICES
) -> Layer:
    times, (thinned,) = thin(np.asarray(seconds, float), [np.asarray(values, float)], slices)
    return Layer(label, colour, times, thinned)


def area(label: str, colour: str, seconds: ArrayLike, values: ArrayLike) -> Layer:
    edge = line(label, colour, seconds, values)
    return replace(edge, style="area", base=np.zeros_like(edge.values))


def highest_held(job: pd.DataFrame) -> "pd.Series[float]":
    """Held memory with the spikes between rows."""
    return job["held_max_bytes"].where(job["held_max_bytes"] > job["held_bytes"], job["held_bytes"])


def chart(title: str, layers: list[Layer], end_seconds: float, **rest: Any) -> Chart:
    top = max((layer.peak for layer in layers), default=0) * HEADROOM
    return Chart(title, tuple(layers), max(end_seconds, 1e-3), max(top, 1), **rest)


def with_limit(plain: Chart, name: str, limit_bytes: float | None) -> Chart:
    if not limit_bytes or np.isnan(limit_bytes):
        return plain
    if limit_bytes > _FARTHEST_LIMIT * plain.top:
        caption = f"{plain.caption} The {name.lower()}, {size(limit_bytes)}, is far above this chart."
        return replace(plain, caption=caption.strip())
    limit = Limit(f"{name} {size(limit_bytes)}", float(limit_bytes))
    return replace(plain, limit=limit, top=max(plain.top, limit_bytes * HEADROOM))
