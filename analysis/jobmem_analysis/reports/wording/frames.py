"""Whole stacks, for the reports that have room for them."""

import os
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from jobmem_analysis.model.inspection.stacks import Frame, Stack
from jobmem_exporter.base.units import duration

_MOMENTS = {"growth": "While it grew", "peak": "At the peak", "kill": "At the kill"}
_MOST_ROWS = 24
# A stack that is older than this may not be what the process was doing at that moment.
_FRESH_SECONDS = 1.0


class FrameRow(NamedTuple):
    place: str
    function: str
    users: bool = False


def stack_title(stack: Stack) -> str:
    age = f", last seen {duration(stack.age_seconds)} before" if stack.age_seconds > _FRESH_SECONDS else ""
    return f"{_MOMENTS[stack.moment]} (PID {stack.pid}{age})"


def frame_rows(stack: Stack) -> list[FrameRow]:
    """Outermost first. Of each passage through libraries, only the way in and the way out."""
    rows = list(_rows(stack.frames))
    if len(rows) <= _MOST_ROWS:
        return rows
    return [*rows[: _MOST_ROWS // 3], FrameRow("", "..."), *rows[-2 * _MOST_ROWS // 3 :]]


def _rows(frames: tuple[Frame, ...]) -> Iterator[FrameRow]:
    for users, group in groupby(frames, key=lambda frame: frame.origin == "user"):
        rows = [FrameRow(_place(frame), frame.function, users) for frame in group]
        if users or len(rows) <= 3:
            yield from rows
        else:
            yield from (rows[0], FrameRow("", f"... {len(rows) - 2} more"), rows[-1])


def _place(frame: Frame) -> str:
    """Without the folders above a script or a package, which say more about a user than about a job."""
    _, found, within = frame.file.rpartition(f"/{frame.package}/") if frame.package else ("", "", "")
    file = f"{frame.package}/{within}" if found else os.path.basename(frame.file)
    if frame.package and not found and frame.file.startswith(f"{frame.package}/"):
        file = frame.file
    return f"{file}:{frame.line}" if frame.line else file
