"""The censuses of new memory, and the readings of JVMs' heaps."""

from dataclasses import replace
from typing import Any, get_args

from jobmem_analysis.model.inspection.contents import BlockSize, Contents, JvmHeap, Keeper, Portion, Trail
from jobmem_analysis.readers.recording.inspection.lines import Line, number, parsed, text

_AMOUNTS = ("gained", "python", "malloc", "free", "outside")
_TOTALS = ("resident", "malloc_free", "python_free", "outside_malloc")


def read_contents(lines: list[Line]) -> tuple[Contents, ...]:
    """A search for pointers may take many turns. Its latest line belongs to the census that it began from."""
    trails = dict(parsed(lines, _trails))
    censuses = sorted(parsed(lines, _census), key=lambda census: census.time_s)
    return tuple(replace(each, trails=trails.get((each.pid, each.time_s), ())) for each in censuses)


def read_jvm_heaps(lines: list[Line]) -> tuple[JvmHeap, ...]:
    readings: dict[int, list[tuple[float, float, bool, float]]] = {}
    for pid, reading in parsed(lines, _jvm_reading):
        readings.setdefault(pid, []).append(reading)
    heaps = []
    for pid, rows in readings.items():
        times_s, kept, old, most = zip(*sorted(rows), strict=True)
        heaps.append(JvmHeap(pid, times_s, kept, most[-1] or None, old))
    return tuple(heaps)


def _census(line: Line) -> Contents:
    data = line.data
    amounts: dict[str, Any] = {f"{name}_bytes": _amount(data[name]) for name in (*_AMOUNTS, *_TOTALS)}
    return Contents(
        number(data["until"]),
        line.pid,
        number(data["since"]),
        types=tuple(map(_portion, data["types"])),
        classes=tuple(map(_portion, data["classes"])),
        blocks=tuple(map(_block_size, data["blocks"])),
        allocators=tuple(map(text, data["allocators"])),
        in_python=data["in_python"] is True,
        collector_off=data["collector_off"] is True,
        **amounts,
    )


def _portion(row: list[Any]) -> Portion:
    name, count, size_bytes, library = row
    return Portion(text(name), _amount(count), _amount(size_bytes), text(library) if library else None)


def _block_size(row: list[Any]) -> BlockSize:
    least, most, count, size_bytes = map(_amount, row)
    return BlockSize(int(least), int(most), count, size_bytes)


def _trails(line: Line) -> tuple[tuple[int, float], tuple[Trail, ...]]:
    return (line.pid, number(line.data["until"])), tuple(map(_trail, line.data["trails"]))


def _trail(row: list[Any]) -> Trail:
    keeper, share, types, classes, library = row
    if keeper not in get_args(Keeper):
        raise ValueError(keeper)
    names = tuple(map(text, types)), tuple(map(text, classes))
    return Trail(keeper, _amount(share), *names, text(library) if library else None)


def _jvm_reading(line: Line) -> tuple[int, tuple[float, float, bool, float]]:
    data = line.data
    return line.pid, (line.time_s, _amount(data["kept"]), data["old"] is True, _amount(data["most"]))


def _amount(value: Any) -> float:
    return max(number(value), 0.0)
