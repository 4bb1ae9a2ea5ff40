"""Puts the inspections of a task's nodes on one clock, and those of a node's ranks together."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from jobmem_analysis.model.inspection import Inspection

_Timed = TypeVar("_Timed")


def delayed(value: _Timed, seconds: float) -> _Timed:
    """Moves every field whose name ends in `_s`, which is how the model names a moment."""
    parts: Any = value
    if type(parts) is tuple:
        parts = tuple(delayed(each, seconds) for each in parts)
    elif is_dataclass(parts) and not isinstance(parts, type):
        old = {each.name: getattr(parts, each.name) for each in fields(parts) if each.name != "frames"}
        new = {
            name: (_later if name.endswith("_s") else delayed)(part, seconds) for name, part in old.items()
        }
        parts = replace(parts, **new)
    moved: _Timed = parts
    return moved


def joined(inspections: list[Inspection]) -> Inspection:
    parts: dict[str, Any] = {}
    for field in fields(Inspection):
        items = [item for each in inspections for item in getattr(each, field.name)]
        parts[field.name] = tuple(sorted(items, key=lambda item: getattr(item, "time_s", 0.0)))
    return Inspection(**parts)


def _later(moments: Any, seconds: float) -> Any:
    if type(moments) is tuple:
        return tuple(moment + seconds for moment in moments)
    return None if moments is None else moments + seconds
