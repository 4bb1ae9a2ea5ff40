"""Which processes account for a growth."""

from typing import Any

import numpy as np
import pandas as pd

from jobmem_analysis.evidence.slopes import floor_slope, floor_slopes
from jobmem_analysis.model.columns import Floats, distinct_times, during, job_series, process_series, values
from jobmem_analysis.model.diagnosis import Group, Grower, Resource
from jobmem_analysis.model.growth import Growth, growth_window
from jobmem_analysis.model.run import Track
from jobmem_analysis.series.thresholds import SLIGHT

# A group is named from this share of the growth on, and a role is called flat below the second.
_NAMED_SHARE, _FLAT_SHARE = 0.1, 0.05
# Within a group, a process is named if it grows at this share of the fastest one's rate.
_PEER_SHARE = 0.2
# Growth that resident sizes show less of than this comes from copying shared pages.
_RESIDENT_SHARE = 0.4
# A pipeline or a build runs programs of many names; the slightest are taken together.
_MOST_GROUPS = 30

Kind = tuple[str | None, str | None]


def attribute(track: Track, resource: Resource, growth: Growth) -> tuple[tuple[Group, ...], tuple[str, ...]]:
    """Returns the groups that grow, largest first, and the roles that do not."""
    frame, window = track.processes, growth_window(growth)
    if not len(frame) or not growth.rate_per_second:
        return (), ()
    frame = during(frame, *window)
    amounts = process_series(frame, resource)
    known = np.isfinite(amounts)
    if known.any():
        # A victim is gone a moment before the cgroup's total falls, and has not shrunk to nothing meanwhile.
        seconds, owners = values(frame, "time_s"), values(frame, "process")
        gone_seconds = seconds[owners == owners[np.nanargmax(amounts)]].max(initial=window[0])
        if window[1] - gone_seconds < SLIGHT * (window[1] - window[0]):
            known &= seconds <= gone_seconds
    total = floor_slope(values(track.job, "time_s"), job_series(track.job, resource), window)
    if not known.any() or total <= 0:
        return (), ()
    if not known.all():
        frame, amounts = frame[known], amounts[known]
    seconds = values(frame, "time_s")
    numbers, _ = pd.factorize(values(frame, "process"), use_na_sentinel=False)
    last_rows = np.zeros(numbers.max() + 1, int)
    last_rows[numbers] = np.arange(len(numbers))
    who = frame.iloc[last_rows]
    kinds = list(zip(map(_text, who["role"]), map(_text, who["name"]), strict=True))
    keys, group_of = _group(kinds, np.bincount(numbers, amounts))
    # Each row's place in a table with a line for each group and a column for each time.
    times, cells = distinct_times(seconds)
    cells += (group_of * len(times))[numbers]

    def group_slopes(series: Floats | None) -> Floats:
        """Returns the slope of each group's sum, or with no series, of its number of processes."""
        sums = np.bincount(cells, series, len(keys) * len(times)).reshape(len(keys), -1)
        return np.array(
            [floor_slope(times, each.astype(float), window) if each.any() else 0.0 for each in sums]
        )

    slopes, own = group_slopes(amounts), floor_slopes(seconds, amounts, numbers, len(who), window)
    resident = group_slopes(
        np.nan_to_num(values(frame, "anon_bytes") + np.nan_to_num(values(frame, "swap_bytes")), copy=False)
    )
    newcomers = group_slopes(None) * (window[1] - window[0])
    # Summed resident sizes can overshoot the job's total, and then share it out.
    total = max(total, float(slopes.sum()))
    to_rate = growth.rate_per_second / total
    lasting = seconds[last_rows] >= (window[0] + 3 * window[1]) / 4
    # A process that has only just started has a steep slope, but has added little by it.
    born = np.full(len(who), np.inf)
    np.minimum.at(born, numbers, seconds)
    lived = (seconds[last_rows] - born) / (window[1] - window[0])
    groups = []
    for index in np.argsort(-slopes):
        if slopes[index] < _NAMED_SHARE * total:
            break
        members = np.flatnonzero((group_of == index) & lasting)
        multiplying = bool(newcomers[index] >= 2 and (own * lived)[members].sum() < slopes[index] / 2)
        if multiplying:  # Of those that came and went, the most that lived at once towards the end.
            late = (
                (group_of[numbers] == index) & lasting[numbers] & (seconds >= (window[0] + 3 * window[1]) / 4)
            )
            alive = np.bincount(cells[late], minlength=1)
            members = numbers[late & (cells == len(alive) - 1 - alive[::-1].argmax())]
        else:
            members = members[own[members] >= max(_PEER_SHARE * own[members].max(initial=0), 1e-12)]
        role, name = keys[index]
        growers = tuple(
            Grower(
                _whole(who["pid"].iloc[m]),
                name,
                role,
                _whole(who["rank"].iloc[m]),
                float(own[m] * to_rate),
            )
            for m in members[np.argsort(-own[members], kind="stable")]
        )
        # Page tables and threads' records are in no resident size either, but only a fork has pages to copy.
        unseen = resource == "anon" and resident[index] < _RESIDENT_SHARE * slopes[index]
        copying = unseen and role == "worker" and not multiplying
        share = float(slopes[index] / total)
        groups.append(
            Group(role, name, growers, share * growth.rate_per_second, share, multiplying, bool(copying))
        )
    if resource == "processes":  # That there is still one main process says nothing of its memory.
        return tuple(groups), ()
    moving = {
        role for (role, _), slope in zip(keys, slopes, strict=True) if abs(slope) >= _FLAT_SHARE * total
    }
    # A child that came and went in a moment is not there to be flat.
    at = cells % len(times)
    rows_at = {
        role: np.bincount(at[(who["role"] == role).to_numpy()[numbers]]) for role in ("main", "worker")
    }
    present = (role for role, rows in rows_at.items() if np.count_nonzero(rows) > len(times) / 4)
    return tuple(groups), tuple(role for role in present if role not in moving)


def _group(kinds: list[Kind], weights: Any) -> tuple[list[Kind], Any]:
    """Returns the distinct kinds, heaviest first, and each process's place among them."""
    heaviest = dict.fromkeys(kinds[index] for index in np.argsort(-weights))
    keys = [*list(heaviest)[:_MOST_GROUPS], ("other", None)]
    places = {kind: place for place, kind in enumerate(keys)}
    return keys, np.array([places.get(kind, len(keys) - 1) for kind in kinds])


def _text(cell: object) -> str | None:
    return cell if isinstance(cell, str) else None


def _whole(cell: float) -> int | None:
    return int(cell) if np.isfinite(cell) else None
