"""Reads what `--explain` wrote. The job can write there too, so an unexpected record is dropped."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from jobmem_exporter.base.text import printable

_Parsed = TypeVar("_Parsed")
_TOTALS = ("malloc_used", "malloc_free", "python_blocks", "uncollected", "gpu_allocated", "gpu_reserved")
_MOST_TEXT = 300


@dataclass(frozen=True)
class Site:
    file: str
    line: int
    verb: str


@dataclass(frozen=True)
class Place:
    """An object, or several like ones, with each of its measures at the looks that met it."""

    path: str
    type: str
    contents: str | None
    sites: tuple[Site, ...]
    series: Mapping[str, Mapping[int, float]]


@dataclass(frozen=True)
class Large:
    place: Place
    items: float
    size_bytes: float


@dataclass(frozen=True)
class Look:
    number: int
    time_s: float
    totals: Mapping[str, float]
    covered: bool
    """The walk got through all that the user's own code keeps."""
    libraries_covered: bool
    growers: Mapping[int, Place]
    largest: tuple[Large, ...]
    collector_sites: tuple[Site, ...]


@dataclass(frozen=True)
class Probed:
    """A process that the trigger chose."""

    pid: int
    name: str
    role: str
    asks: int
    looks: tuple[Look, ...]
    obstacle: str | None
    error: str | None


def read(records: Iterable[Mapping[str, Any]]) -> list[Probed]:
    records = list(records)
    answers = dict(_each(records, "look", lambda record: (_request(record), record)))
    by_process: dict[int, list[Mapping[str, Any]]] = {}
    for kind in ("ask", "obstacle"):
        for pid, record in _each(records, kind, lambda record: (int(_number(record["pid"])), record)):
            by_process.setdefault(pid, []).append(record)
    return [_probed(pid, theirs, answers) for pid, theirs in by_process.items()]


def _probed(
    pid: int, records: list[Mapping[str, Any]], answers: Mapping[tuple[float, float], Mapping[str, Any]]
) -> Probed:
    looks = _each(records, "ask", lambda ask: _look(_number(ask["time_s"]), answers[_request(ask)]))
    errors = _each(records, "ask", lambda ask: _text(answers[_request(ask)]["error"]))
    obstacles = _each(records, "obstacle", lambda record: _text(record["reason"]))
    return Probed(
        pid,
        name=printable(str(records[-1].get("name")))[:_MOST_TEXT],
        role=str(records[-1].get("role")),
        asks=sum(record["kind"] == "ask" for record in records),
        looks=tuple(sorted({look.time_s: look for look in looks}.values(), key=lambda look: look.time_s)),
        obstacle=obstacles[-1] if obstacles else None,
        error=errors[-1] if errors else None,
    )


def _each(
    records: list[Mapping[str, Any]], kind: str, parse: Callable[[Mapping[str, Any]], _Parsed]
) -> list[_Parsed]:
    parsed = []
    for record in records:
        try:
            if record.get("kind") == kind:
                parsed.append(parse(record))
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            continue
    return parsed


def _request(record: Mapping[str, Any]) -> tuple[float, float]:
    return _number(record["token"]), _number(record["ask"])


def _look(time_s: float, record: Mapping[str, Any]) -> Look:
    return Look(
        number=int(_number(record["look"])),
        time_s=time_s,
        totals={name: _number(record[name]) for name in _TOTALS if name in record},
        covered=record["covered"] is True,
        libraries_covered=record.get("libraries_covered") is True,
        growers={int(_number(grower["place"])): _place(grower) for grower in record["growers"]},
        largest=tuple(
            Large(_place(large), _number(large["items"]), _number(large["bytes"]))
            for large in record["largest"]
        ),
        collector_sites=_sites(record.get("collector_sites", ())),
    )


def _place(record: Mapping[str, Any]) -> Place:
    looks = [int(_number(look)) for look in record.get("looks", ())]
    return Place(
        path=_text(record["path"]),
        type=_text(record["type"]),
        contents=None if record["contents"] is None else _text(record["contents"]),
        sites=_sites(record.get("sites", ())),
        series={
            name: dict(zip(looks, map(_number, values), strict=True))
            for name, values in record.get("series", {}).items()
        },
    )


def _sites(records: Iterable[Mapping[str, Any]]) -> tuple[Site, ...]:
    return tuple(
        Site(_text(site["file"]), int(_number(site["line"])), _text(site["verb"])) for site in records
    )


def _number(value: Any) -> float:
    if type(value) not in (int, float) or not math.isfinite(value) or abs(value) > 2**64:
        raise ValueError("not a number")
    return float(value)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("not text")
    return printable(value[:_MOST_TEXT])
