"""The processes of a recording's row: a bounded number, each described once and then numbered."""

from collections.abc import Collection, Sequence
from typing import Any

from jobmem_exporter.base.sample import GpuSample, ProcessSample
from jobmem_exporter.recording.format import Record

# Beyond the largest, processes are summed by name and role.
_MOST_PROCESSES, _MOST_SUMS = 64, 8
_OTHERS = ("(others)", "other")

Key = tuple[Any, ...]


def gpu_bytes_of(pids: Collection[int], gpus: list[GpuSample] | None) -> int | None:
    """Unknown without a GPU, or if the driver withholds any of the figures."""
    used = [size for gpu in gpus or () for pid, size in gpu.process_bytes.items() if pid in pids]
    return sum(filter(None, used)) if gpus and None not in used else None


class ProcessTable:
    def __init__(self) -> None:
        self._numbers: dict[Key, int] = {}
        self._next_number = 0
        self._described: dict[int, list[Any]] = {}

    def forget(self) -> None:
        self._described = {}

    def rows(self, processes: list[ProcessSample], gpus: list[GpuSample] | None) -> Record:
        entries = _entries(processes, gpus)
        live = {process.identity[:2] for process in processes} | set(entries)
        self._numbers = {key: number for key, number in self._numbers.items() if key in live}
        described, identities, usages = {}, [], []
        for key, (description, usage) in entries.items():
            if key not in self._numbers:
                self._numbers[key], self._next_number = self._next_number, self._next_number + 1
            number = self._numbers[key]
            if self._described.get(number) != description:
                identities.append([number, *description])
            described[number] = description
            usages.append([number, *usage])
        self._described = described
        return {"identities": identities, "processes": usages} if identities else {"processes": usages}


def _entries(
    processes: list[ProcessSample], gpus: list[GpuSample] | None
) -> dict[Key, tuple[list[Any], list[Any]]]:
    entries: dict[Key, tuple[list[Any], list[Any]]] = {}
    sums: dict[Key, list[list[Any]]] = {}
    for identity, usage in sorted(processes, key=lambda p: -(p.usage.held_bytes or p.usage.anon_bytes)):
        values = [*usage, gpu_bytes_of((identity.pid,), gpus) if gpus else None]
        if len(entries) < _MOST_PROCESSES:
            entries[identity[:2]] = [identity.pid, *identity[2:]], values
        else:
            kind = (identity.name, identity.role)
            sums.setdefault(kind if kind in sums or len(sums) < _MOST_SUMS else _OTHERS, []).append(values)
    for key, rows in sums.items():
        entries[key] = [None, None, *key, None], [_sum_known(column) for column in zip(*rows, strict=True)]
    return entries


def _sum_known(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(sum(known), 2) if known else None
