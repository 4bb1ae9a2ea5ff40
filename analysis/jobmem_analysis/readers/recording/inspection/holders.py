"""The heap looker's lines. Each is one look, and describes a holder or a loop only when it is new."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jobmem_analysis.model.inspection import Inspection
from jobmem_analysis.model.inspection.holders import HeapSearch, HolderHistory, LoopHistory, Site
from jobmem_analysis.model.inspection.stacks import Origin
from jobmem_analysis.readers.recording.inspection.lines import Line, number, parsed, text

Readings = dict[float, dict[str, float]]

_ORIGINS: dict[str, Origin] = {"user": "user", "library": "library", "standard": "standard"}
_MOST_SITES = 3


@dataclass
class _Process:
    search: HeapSearch
    times_by_look: dict[float, float] = field(default_factory=dict)
    times_s: set[float] = field(default_factory=set)
    holders: dict[str, HolderHistory] = field(default_factory=dict)
    readings: dict[str, Readings] = field(default_factory=dict)
    loops: dict[str, LoopHistory] = field(default_factory=dict)
    done: dict[str, dict[float, float]] = field(default_factory=dict)


def read_holders(lines: Iterable[Line]) -> Inspection:
    processes: dict[int, _Process] = {}

    def enter(line: Line) -> None:
        _enter(processes.setdefault(line.pid, _Process(HeapSearch(line.pid))), line)

    list(parsed(lines, enter))
    return Inspection(
        holders=tuple(
            with_readings(holder, process.readings[key])
            for process in processes.values()
            for key, holder in process.holders.items()
            if process.readings.get(key)
        ),
        searches=tuple(
            replace(process.search, times_s=tuple(sorted(process.times_s))) for process in processes.values()
        ),
        loops=tuple(
            replace(loop, times_s=tuple(sorted(done)), done=tuple(done[time] for time in sorted(done)))
            for process in processes.values()
            for key, loop in process.loops.items()
            if (done := process.done.get(key))
        ),
    )


def with_readings(holder: HolderHistory, readings: Readings) -> HolderHistory:
    times = sorted(readings)
    names = sorted({name for amounts in readings.values() for name in amounts})
    series = {name: tuple(readings[time].get(name, 0.0) for time in times) for name in names}
    # The source may compare a length for another reason. What a holder has far outgrown does not bound it.
    bound = holder.bound_items
    bound = bound if bound and max(series.get("items", (0,))) <= 2 * bound else None
    return replace(holder, times_s=tuple(times), series=series, bound_items=bound)


def sites_of(records: Iterable[Mapping[str, Any]]) -> tuple[Site, ...]:
    return tuple(map(_site, records))[:_MOST_SITES]


def _enter(process: _Process, line: Line) -> None:
    data = line.data
    process.times_by_look[number(data["look"])] = line.time_s
    process.times_s.add(line.time_s)
    for key, record in data.get("described", {}).items():
        process.holders[key] = _holder(line.pid, record)
    for key, by_look in data.get("holders", {}).items():
        for look, amounts in by_look.items():
            if (time_s := process.times_by_look.get(float(look))) is not None:
                reading = {text(name): max(0.0, number(amount)) for name, amount in amounts.items()}
                process.readings.setdefault(key, {})[time_s] = reading
    for key, record in data.get("new_loops", {}).items():
        process.loops[key] = _loop(line.pid, record)
    for key, done in data.get("loops", {}).items():
        process.done.setdefault(key, {})[line.time_s] = number(done)
    names = ("thread_starts", "process_starts", "collector_stops")
    found: dict[str, Any] = {name: sites_of(data[name]) for name in names if name in data}
    process.search = replace(process.search, finished=data.get("finished") is True, **found)


def _holder(pid: int, record: Mapping[str, Any]) -> HolderHistory:
    used_later = record.get("used_later")
    return HolderHistory(
        pid,
        text(record["path"]),
        text(record["type"]),
        (),
        {},
        item_type=_text_or_none(record.get("item_type")),
        origin=_ORIGINS[record["origin"]],
        package=_text_or_none(record.get("package")),
        sites=sites_of(record.get("sites", ())),
        bound_items=int(number(record.get("bound_items", 0))) or None,
        used_later=used_later if type(used_later) is bool else None,
        used_at=_site(record["used_at"]) if "used_at" in record else None,
        evicted_at=_site(record["evicted_at"]) if "evicted_at" in record else None,
        item_package=_text_or_none(record.get("item_package")),
        call=_site(record["call"]) if "call" in record else None,
        reachable=record.get("reachable") is True,
    )


def _loop(pid: int, record: Mapping[str, Any]) -> LoopHistory:
    if (total := number(record["total"])) <= 0:
        raise ValueError(total)
    site = _site(record["site"]) if "site" in record else None
    unit, depth = _text_or_none(record.get("unit")), int(number(record["depth"]))
    return LoopHistory(pid, text(record["source"]), total, (), (), unit, site, depth)


def _site(record: Mapping[str, Any]) -> Site:
    return Site(text(record["file"]), int(number(record["line"])), text(record["verb"]))


def _text_or_none(value: Any) -> str | None:
    return None if value is None else text(value)
