"""Ties shared memory to the processes that keep it alive, each segment once."""

import time
from collections import Counter
from typing import NamedTuple

from jobmem_exporter.base.units import MIB
from jobmem_exporter.sampling.budget import Budget
from jobmem_exporter.sampling.loose_memory import ClosedFiles, SystemV
from jobmem_exporter.sources.mounts import read_mounts
from jobmem_exporter.sources.proc import Process
from jobmem_exporter.sources.rereading import CROWD
from jobmem_exporter.sources.segments import Holdings, SegmentKey, Tmpfs, read_holdings

# File times come from a coarse clock, and the job may start a moment before we do.
_START_SLACK_SECONDS = 2.0
# A new mapping is filled a moment after it appears; growth of the pool this soon after is taken as its.
_FILLING_SECONDS = 3.0
# Locks and semaphores move a node's pool by a few pages all the time, which is not worth a look.
_POOL_STEP_BYTES = MIB


_Trigger = tuple[int, int | None, int]
"""The pool's size, and a process's descriptors and resident shared memory."""
_Due = tuple[float, int, _Trigger]


class _Look(NamedTuple):
    at: float
    trigger: _Trigger
    holdings: Holdings


class SharedMemory:
    """`pool_bytes` is all the shared memory of the job's cgroup, or failing that of the node."""

    def __init__(self, budget: Budget, started_at: float, root: str = "/proc", brief: bool = False) -> None:
        self._budget, self._since, self._root = budget, started_at - _START_SLACK_SECONDS, root
        self._tmpfs: Tmpfs | None = None
        self._looks: dict[int, _Look] = {}
        self._others_bytes: int | None = None
        self._mapped_only: set[SegmentKey] = set()
        self._new_mapping_at = 0.0
        self._filled_bytes = 0
        self._system_v = SystemV(self._since, root)
        # The exporter does not run as the job's owner, and lists no one's files.
        self._closed_files = None if brief else ClosedFiles(self._since, root)
        self._made: dict[SegmentKey, int] = {}
        self.loose_bytes = 0
        """What the job made and none of its processes holds now. Left at 0 where the pool is its own."""

    def sockets(self, pid: int) -> int | None:
        return self._looks[pid].holdings.sockets if pid in self._looks else None

    def charges(
        self, processes: list[Process], files: dict[int, int | None], pool_bytes: int, pool_is_own: bool
    ) -> dict[int, int]:
        """Bytes by PID, for processes given eldest first."""
        self._refresh(processes, files, pool_bytes, pool_is_own)
        charges = dict.fromkeys(self._looks, 0)
        looks = [
            (process.pid, self._looks[process.pid].holdings)
            for process in processes
            if process.pid in charges
        ]
        seen: set[SegmentKey] = set()
        for pid, holdings in looks:
            charges[pid] = sum(size for key, size in holdings.measured.items() if key not in seen)
            seen.update(holdings.measured)
        self.loose_bytes = sum(size for key, size in self._made.items() if key not in seen)
        lengths = {}
        measured = set(seen)
        for pid, holdings in looks:
            lengths[pid] = sum(size for key, size in holdings.mapped_only.items() if key not in seen)
            seen.update(holdings.mapped_only)
        if not seen - measured <= self._mapped_only:
            self._new_mapping_at = time.monotonic()
        self._mapped_only = seen - measured
        unexplained = pool_bytes - sum(charges.values()) - self.loose_bytes
        if self._others_bytes is None or not self._mapped_only:
            self._others_bytes = unexplained
        if length := sum(lengths.values()):
            unexplained -= 0 if pool_is_own else self._others_bytes
            filled = min(length, self._mapped_only_bytes(processes, unexplained))
            for pid in lengths:
                charges[pid] += round(lengths[pid] * filled / length)
        return charges

    def _mapped_only_bytes(self, processes: list[Process], unexplained_bytes: int) -> int:
        """The pool's growth, kept within what resident sizes allow so that a neighbour cannot drive it."""
        at_least = at_most = 0
        counted: set[SegmentKey] = set()
        for process in sorted(processes, key=lambda process: -process.sizes.shmem_bytes):
            look = self._looks.get(process.pid)
            if look and look.holdings.mapped_only:
                at_most += process.sizes.shmem_bytes
                if counted.isdisjoint(look.holdings.mapped_only):
                    counted.update(look.holdings.mapped_only)
                    at_least += max(0, process.sizes.shmem_bytes - sum(look.holdings.measured.values()))
        # What a worker filled stays when the worker exits, though no resident size shows it any more.
        fresh = time.monotonic() - self._new_mapping_at < _FILLING_SECONDS
        ceiling = unexplained_bytes if fresh else max(at_most, self._filled_bytes)
        self._filled_bytes = max(at_least, min(unexplained_bytes, ceiling))
        return self._filled_bytes

    def _refresh(
        self, processes: list[Process], files: dict[int, int | None], pool_bytes: int, pool_is_own: bool
    ) -> None:
        """Looks again, longest unseen first, at processes whose holdings may have changed."""
        looks = self._looks = {p.pid: self._looks[p.pid] for p in processes if p.pid in self._looks}
        due = [
            (looks[process.pid].at if process.pid in looks else 0.0, process.pid, trigger)
            for process in processes
            if process.stat.image
            and (trigger := (pool_bytes // _POOL_STEP_BYTES, files[process.pid], process.sizes.shmem_bytes))
            and (process.pid not in looks or looks[process.pid].trigger != trigger)
        ]
        if not due or not self._budget.affords():
            return
        self._tmpfs = self._tmpfs or Tmpfs.of(read_mounts(self._root))
        held = {key for look in looks.values() for key in look.holdings.measured}
        with self._budget.spending():
            system_v = self._system_v.sizes({process.pid for process in processes})
        for _, pid, trigger in _without_most_plain(sorted(due, key=lambda entry: entry[0]), files):
            if not self._budget.affords():
                break
            with self._budget.spending():
                if holdings := read_holdings(pid, self._tmpfs, system_v, self._since, self._root):
                    looks[pid] = _Look(time.monotonic(), trigger, holdings)
        self._made = {} if pool_is_own else system_v
        if self._closed_files and not pool_is_own:
            with self._budget.spending():
                self._made |= self._closed_files.sizes([p.pid for p in processes], held, self._tmpfs)


def _without_most_plain(due: list[_Due], files: dict[int, int | None]) -> list[_Due]:
    """In a crowd, those with no shared memory resident and the usual count of descriptors take turns."""
    if len(due) <= CROWD:
        return due
    ((usual_files, _),) = Counter(files.values()).most_common(1)
    return due[:CROWD] + [entry for entry in due[CROWD:] if entry[2][1:] != (usual_files, 0)]
