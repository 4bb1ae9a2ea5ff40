"""How much a holder keeps, and whether that has a bound."""

from dataclasses import replace

import numpy as np

from jobmem_analysis.model.columns import Floats
from jobmem_analysis.model.diagnosis import Resource
from jobmem_analysis.model.inspection.holders import HolderHistory
from jobmem_analysis.series.thresholds import DOUBLING_SECONDS

# A holder was made at its full size if this share of its growth is the first use of arrays that it had.
_FIRST_USE_SHARE = 0.6
# Of its greatest length so far.
_SHRUNK_SHARE, _EMPTIED_SHARE = 2 / 3, 1 / 3


def measures_of(resource: Resource) -> tuple[str, ...]:
    """Returns the names of a holder's series that make up a resource."""
    return ("anon", "shmem") if resource == "memory" else (resource,)


def holder_amounts(holder: HolderHistory, resource: Resource) -> Floats:
    """Returns how much of a resource the holder kept at each of its readings."""
    zeros = np.zeros(len(holder.times_s))
    return sum((np.array(holder.series.get(name, zeros)) for name in measures_of(resource)), zeros)


def by_its_length(holder: HolderHistory) -> HolderHistory:
    """Returns a container that gained items at every look that met it, with sizes that follow its length.

    The length is exact, where the size is estimated from a few items and may fall by chance.
    """
    items, sizes = (np.array(holder.series.get(name, ())) for name in ("items", "anon"))
    met = np.flatnonzero(items)
    if len(met) <= len(items) / 2 or not len(sizes) or not items[-1] or (np.diff(items[met]) <= 0).any():
        return holder
    series = {name: tuple(np.array(values)[met]) for name, values in holder.series.items()}
    series["anon"] = tuple(items[met] * np.median(sizes[met] / items[met]))
    return replace(holder, times_s=tuple(np.array(holder.times_s)[met]), series=series)


def since_last_emptied(holder: HolderHistory) -> HolderHistory:
    """Returns a container's history from when it was last emptied, or made anew by another call.

    One low reading may be of another object that had its name for a moment, and none means it was not met.
    """
    items = np.array(holder.series.get("items", ()))
    shares = np.divide(items, np.maximum.accumulate(items), out=np.ones(len(items)), where=items > 0)
    low = np.flatnonzero(shares < _SHRUNK_SHARE)
    if len(low) < 2 or shares.min() > _EMPTIED_SHARE:
        return holder
    first = max(low[np.diff(items, prepend=np.inf)[low] < 0], default=low[0])
    series = {name: values[first:] for name, values in holder.series.items()}
    return replace(holder, times_s=holder.times_s[first:], series=series)


def has_bound(holder: HolderHistory) -> bool:
    """Whether it was made at its full size, or has a greatest length that a job could live to reach."""
    if unfilled := holder.series.get("unfilled"):
        used = holder_amounts(holder, "memory")
        top = int(used.argmax())
        if unfilled[0] - unfilled[top] >= _FIRST_USE_SHARE * (used[top] - used[0]) > 0:
            return True
    items = holder.series.get("items", (0.0,))
    if not holder.bound_items or items[-1] <= items[0]:
        return bool(holder.bound_items)
    seconds = holder.times_s[-1] - holder.times_s[0]
    return (holder.bound_items - items[-1]) * seconds < (items[-1] - items[0]) * DOUBLING_SECONDS
