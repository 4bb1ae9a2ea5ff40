"""The probe files of format 1. An `ask` line has the time and the process, and a `look` line the answer."""

from collections.abc import Iterable, Iterator
from typing import Any

from jobmem_analysis.model.inspection import Inspection
from jobmem_analysis.model.inspection.holders import HeapSearch, HolderHistory
from jobmem_analysis.readers.recording.inspection.holders import Readings, sites_of, with_readings
from jobmem_analysis.readers.recording.inspection.lines import Line, number, parsed, text
from jobmem_exporter.recording.format import Record

_TOTALS = ("malloc_used", "malloc_free", "uncollected", "gpu_allocated", "gpu_reserved")


def read_probes(records: Iterable[Record]) -> Inspection:
    by_process: dict[int, dict[float, Line]] = {}
    for line in _looks([Line(0.0, 0, record) for record in records]):
        by_process.setdefault(line.pid, {})[line.time_s] = line
    looks = [[lines[time] for time in sorted(lines)] for lines in by_process.values()]
    return Inspection(
        holders=tuple(holder for lines in looks for holder in _holders(lines)),
        searches=tuple(map(_search, looks)),
    )


def _looks(lines: list[Line]) -> Iterator[Line]:
    def request(line: Line) -> tuple[float, float]:
        return number(line.data["token"]), number(line.data["ask"])

    def answered(ask: Line) -> Line:
        answer = answers[request(ask)]
        return Line(number(ask.data["time_s"]), int(number(ask.data["pid"])), answer)

    looks = (line for line in lines if line.data.get("kind") == "look" and "growers" in line.data)
    answers = dict(parsed(looks, lambda line: (request(line), line.data)))
    return parsed((line for line in lines if line.data.get("kind") == "ask"), answered)


def _holders(lines: list[Line]) -> Iterator[HolderHistory]:
    times = dict(parsed(lines, lambda line: (number(line.data["look"]), line.time_s)))
    described: dict[object, HolderHistory] = {}
    readings: dict[object, Readings] = {}

    def enter(line: Line) -> None:
        for grower in line.data["growers"]:
            key = number(grower["place"])
            described[key] = _holder(line.pid, grower)
            for row, look in enumerate(grower["looks"]):
                amounts = {text(name): number(series[row]) for name, series in grower["series"].items()}
                if look in times:
                    readings.setdefault(key, {})[times[look]] = amounts
        growing = {holder.path for key, holder in described.items() if type(key) is float}
        for large in line.data["largest"]:
            if (path := text(large["path"])) not in growing:
                described[path] = _holder(line.pid, large)
                amounts = {"items": number(large["items"]), "anon": number(large["bytes"])}
                readings.setdefault(path, {})[line.time_s] = amounts

    list(parsed(lines, enter))
    return (with_readings(described[key], points) for key, points in readings.items())


def _holder(pid: int, record: dict[str, Any]) -> HolderHistory:
    item_type = None if record["contents"] is None else text(record["contents"])
    sites = sites_of(record.get("sites", ()))
    return HolderHistory(pid, text(record["path"]), text(record["type"]), (), {}, item_type, sites=sites)


def _search(lines: list[Line]) -> HeapSearch:
    totals = {name: _total(lines, name) for name in _TOTALS}
    return HeapSearch(
        lines[0].pid,
        tuple(line.time_s for line in lines),
        finished=any(line.data.get("libraries_covered") is True for line in lines),
        collector_stops=next(
            parsed(reversed(lines), lambda line: sites_of(line.data["collector_sites"])), ()
        ),
        totals={name: values for name, values in totals.items() if len(values) == len(lines)},
    )


def _total(lines: list[Line], name: str) -> tuple[float, ...]:
    return tuple(parsed(lines, lambda line: number(line.data.get(name, 0))))
