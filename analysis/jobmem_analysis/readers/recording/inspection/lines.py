"""A line of the inspector's file. The job can write there too, so one that is not as expected is dropped."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from jobmem_exporter.base.text import printable

_Parsed = TypeVar("_Parsed")
_LONGEST_TEXT = 300


class Line(NamedTuple):
    time_s: float
    pid: int
    data: dict[str, Any]
    """The record, as it was written. Nothing in it has been checked."""


def parsed(lines: Iterable[Line], parse: Callable[[Line], _Parsed]) -> Iterator[_Parsed]:
    """Leaves out the lines on which `parse` fails."""
    for line in lines:
        try:
            yield parse(line)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
            continue


def number(value: Any) -> float:
    if type(value) not in (int, float) or not math.isfinite(value) or abs(value) > 2**63:
        raise ValueError(value)
    return float(value)


def text(value: Any) -> str:
    if type(value) is not str:
        raise TypeError(value)
    return printable(value[:_LONGEST_TEXT])
