"""Bounds the memory of processes that came and went between two readings, where no cgroup marks it."""

import math

from jobmem_exporter.base.sample import Sample
from jobmem_exporter.base.units import MIB
from jobmem_exporter.sources.cgroup import Cgroup
from jobmem_exporter.sources.node import read_huge_fault_bytes, read_last_pid
from jobmem_exporter.sources.pagemap import PAGE_BYTES

_HUGE_PAGE_BYTES = 2 * MIB
# A process that was being watched is taken to have faulted on until its end, at up to this times its pace.
_PACE_FACTOR = 2
# Its exit takes up to this many more, which must not pass for a child that took the node's new huge pages.
_EXIT_FAULTS = 1000
# More processes than this give no bound worth keeping.
_MOST_COUNTED = 1000


def read_node_counts() -> tuple[int, int]:
    """Return the node's last PID and the bytes of its huge page faults, which brief processes raise."""
    return read_last_pid(), read_huge_fault_bytes()


class _Bursts:
    """Two of the bounds on what brief processes held."""

    def __init__(self) -> None:
        self._by_faults_bytes = 0
        self._beside_bytes: dict[float, int] = {}
        """The most that was held beside a burst, by how many processes it may have had."""

    def add(self, faults: int, huge_bytes: int, count: float, beside_bytes: int) -> None:
        """Takes in unseen faults. Huge pages and new processes are counted only for the whole node."""
        if faults > 0:
            touched = faults * PAGE_BYTES + min(faults * _HUGE_PAGE_BYTES, huge_bytes)
            self._by_faults_bytes = max(self._by_faults_bytes, beside_bytes + touched)
            self._beside_bytes[count] = max(self._beside_bytes.get(count, 0), beside_bytes)

    def peak_bytes(self, largest_bytes: int | None) -> float:
        if not (largest_bytes and self._beside_bytes):
            return self._by_faults_bytes
        by_number = max(held + count * largest_bytes for count, held in self._beside_bytes.items())
        return min(self._by_faults_bytes, by_number)


class BriefProcesses:
    """Keeps three bounds on what brief processes held, had they all run at once.

    A parent inherits the page faults of the children that it reaps, and they held no more than those brought
    in. Nor did they hold more than their number times the largest, or than the cgroup around them ever did.
    """

    def __init__(self, around: Cgroup | None, counts_before: tuple[int, int] | None = None) -> None:
        self._around = around
        self._last_pid, self._huge_bytes = counts_before or read_node_counts()
        self._bursts, self._at_exits = _Bursts(), _Bursts()
        """The second also has the few faults that an exit may explain. With huge pages, those are enough."""
        self._largest_seen_bytes = 0
        self._faults: dict[int, int] = {}
        self._paces: dict[int, int] = {}
        self._seen_faults = self._unseen_faults = self._expected_faults = self._held_bytes = 0

    def add(self, sample: Sample, reaped_above: int) -> None:
        """Takes a reading. `reaped_above` is the count of faults that the job's own parent has inherited."""
        if sample.totals != "processes" or sample.faults is None:
            return
        gone = self._faults.keys() - sample.faults.keys()
        self._seen_faults += sum(self._faults[pid] for pid in gone)
        expected = _PACE_FACTOR * sum(self._paces.get(pid, 0) for pid in gone)
        exits = sum(pid in self._paces for pid in gone)
        exit_faults = _EXIT_FAULTS * bool(exits)
        unseen = max(self._unseen_faults, reaped_above + sample.reaped_faults - self._seen_faults)
        # A parent may reap a reading late.
        faults = unseen - self._unseen_faults - expected - self._expected_faults
        (last_pid, huge_bytes), held_bytes = read_node_counts(), sample.job.held_bytes
        # Those that were seen young may have grown before they went. PIDs wrap around.
        count = last_pid - self._last_pid + len(gone) if last_pid >= self._last_pid else math.inf
        count = count if count <= _MOST_COUNTED else math.inf
        new_huge_bytes, beside_bytes = huge_bytes - self._huge_bytes, max(held_bytes, self._held_bytes)
        is_more_than_exits = faults > _EXIT_FAULTS * exits
        self._bursts.add(faults - exit_faults, new_huge_bytes * is_more_than_exits, count, beside_bytes)
        self._at_exits.add(faults, new_huge_bytes, count, beside_bytes)
        peaks = (each.usage.peak_bytes or 0 for each in sample.processes)
        self._largest_seen_bytes = max(self._largest_seen_bytes, max(peaks, default=0))
        self._expected_faults = max(0, expected + exit_faults - (unseen - self._unseen_faults))
        self._paces = {pid: n - self._faults[pid] for pid, n in sample.faults.items() if pid in self._faults}
        self._faults, self._unseen_faults = sample.faults, unseen
        self._huge_bytes, self._held_bytes, self._last_pid = huge_bytes, held_bytes, last_pid

    def peak_bytes(self, largest_bytes: int | None) -> int:
        """Return the most that the job may have held, given the largest resident size of any process."""
        # A process that was larger than any that was seen took huge pages, or more faults than an exit does.
        was_missed = (largest_bytes or 0) > self._largest_seen_bytes + _EXIT_FAULTS * PAGE_BYTES
        bounds = [(self._at_exits if was_missed else self._bursts).peak_bytes(largest_bytes)]
        memory = self._around.memory() if self._around else None
        if self._around and memory and not memory.swap_bytes:
            bounds.append(self._around.peak_charged_bytes() or math.inf)
        return int(min(bounds))
