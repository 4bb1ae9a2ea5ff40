"""Memory split by process role, by node and by task."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jobmem_analysis.model.columns import process_series
from jobmem_analysis.model.diagnosis import Diagnosis, TaskDiagnosis
from jobmem_analysis.model.run import Task, Track
from jobmem_analysis.reports.charts.layers import chart, highest_held, line, with_limit
from jobmem_analysis.reports.charts.model import GREY, PALETTE, SLICES, Chart, shorten
from jobmem_exporter.base.text import counted

# More lines than this make a chart no more telling, only larger.
MOST_LINES = 40
_LABEL_LETTERS = 40


def roles_chart(task: Task, track: Track) -> Chart | None:
    rows, sizes = track.processes, process_series(track.processes, "memory")
    if np.isnan(sizes).all() or rows["process"].nunique() < 2:
        return None
    # Numbers are grouped many times faster than the text of a million rows.
    latest = rows.loc[~rows["process"].duplicated(keep="last"), ["process", "pid", "role", "name"]]
    kinds = latest.groupby(["role", "name"], dropna=False, sort=False)
    kind_of_row = kinds.ngroup().to_numpy()[
        pd.Index(latest["process"]).get_indexer(pd.Index(rows["process"]))
    ]
    moments, seconds = pd.factorize(rows["time_s"])
    weights = np.nan_to_num(sizes)
    largest = np.argsort(-np.bincount(kind_of_row, weights), kind="stable")[: len(PALETTE)]
    members = [own for _, own in kinds]
    series = [
        (_role_label(members[kind]), colour, kind_of_row == kind)
        for kind, colour in zip(largest, PALETTE, strict=False)
    ]
    if len(members) > len(largest):
        series.append(("All others", GREY, ~np.isin(kind_of_row, largest)))
    layers = [
        line(label, colour, seconds, np.bincount(moments[own], weights[own], len(seconds)))
        for label, colour, own in series
    ]
    caption = "Each line is the sum for one role and name."
    return chart("Processes by role", layers, task.seconds, caption=caption)


def _role_label(members: pd.DataFrame) -> str:
    role, name = (value if isinstance(value, str) else None for value in members.iloc[0][["role", "name"]])
    who = counted(len(members), "worker") if role == "worker" and members["pid"].notna().all() else role
    return f"{who or 'processes'} ({shorten(name, _LABEL_LETTERS)})" if name else who or "processes"


def nodes_chart(task: TaskDiagnosis) -> Chart | None:
    tracks = [(node.track.node or "unnamed", node.track) for node in task.nodes]
    return _overlay("Nodes", tracks, task.task.seconds, task.nodes[0].limit_bytes)


def tasks_chart(diagnosis: Diagnosis) -> Chart | None:
    tracks = [
        (task_name(task.task, number), task.nodes[0].track) for number, task in enumerate(diagnosis.tasks, 1)
    ]
    seconds = max(task.task.seconds for task in diagnosis.tasks[:MOST_LINES])
    return _overlay("Tasks", tracks, seconds, diagnosis.worst.limit_bytes)


def task_name(task: Task, number: int) -> str:
    name = task.label or task.name or f"task {number}"
    return f"{name}, attempt {task.attempt}" if task.attempt else name


def _overlay(
    title: str, tracks: Sequence[tuple[str, Track]], seconds: float, limit: int | None
) -> Chart | None:
    if len(tracks) < 2:
        return None
    named, rest = tracks[: len(PALETTE)], tracks[len(PALETTE) : MOST_LINES]
    layers = [
        line(
            None if at else "Others",
            GREY,
            track.job["time_s"],
            highest_held(track.job),
            SLICES // 4,
        )
        for at, (_, track) in enumerate(rest)
    ] + [
        line(shorten(name, _LABEL_LETTERS), colour, track.job["time_s"], highest_held(track.job))
        for (name, track), colour in zip(named, PALETTE, strict=False)
    ]
    if not any(layer.peak for layer in layers):
        return None
    caption = (
        "Held memory of each."
        if len(tracks) <= MOST_LINES
        else f"Held memory of the worst {MOST_LINES} of {len(tracks):,}."
    )
    return with_limit(chart(title, layers, seconds, caption=caption), "Limit", limit)
