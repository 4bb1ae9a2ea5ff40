"""Counts once the pages that forked processes share, at a bounded cost to them and to us.

Resident sizes are cheap and exact, but count a shared page in every process. Sampling `pagemap` says
how much of them is shared now. `smaps_rollup` corrects that estimate whenever it is affordable.
"""

import time
from typing import NamedTuple

from jobmem_exporter.base.units import GIB
from jobmem_exporter.sampling.budget import Budget
from jobmem_exporter.sources import pagemap
from jobmem_exporter.sources.proc import Process, read_rollup

# A rollup would stall a larger process for over a tenth of a second.
LARGEST_SWEPT_BYTES = 4 * GIB
_SWEEP_SECONDS_PER_BYTE = 0.02 / GIB
# Sweeps thin out as a family ages, as the correction they give changes slowly.
_SWEEP_GAP_SECONDS = (1.0, 60.0)
# A vfork borrows its parent's memory, so it has few faults and the same sizes. An idle fork has as few
# faults, but the kernel does not copy the entries of most mapped files for it.
_FAULTS_OF_A_REAL_FORK, _SAME_SIZE_SHARE = 16, 0.9


class Share(NamedTuple):
    anon_bytes: int
    """Less what it inherited and still shares, which stays with the eldest of the family."""
    swap_bytes: int
    pss_bytes: int
    given_back_bytes: int = 0
    """With MADV_FREE, as of the last sweep."""


BORROWED = Share(0, 0, 0)


class _Proportions(NamedTuple):
    mapped: float
    swap: float
    given_back_bytes: int = 0


class _Family:
    """The processes forked from one exec, eldest first."""

    def __init__(self, root: str) -> None:
        self._root = root
        self.born = self.sweep_due = time.monotonic()
        self.sampled_at = 0.0
        self.members: list[Process] = []
        self._pids: list[int] = []
        self._grid: pagemap.Grid | None = None
        self._activity_when_sampled: tuple[int, int] | None = None
        self._shared_bytes: dict[int, float] = {}
        self._among_forks = 0.0
        self._correction = 1.0
        self._just_swept = False
        self._proportions: dict[int, _Proportions] = {}

    def update(self, members: list[Process]) -> None:
        pids = [member.pid for member in members]
        if pids != self._pids:
            self._activity_when_sampled = None
            if self._just_swept or len(self._pids) < 2:
                self._correction = 1.0  # a fork that we had not seen yet may have skewed it
            self._shared_bytes = {pid: self._shared_bytes[pid] for pid in pids if pid in self._shared_bytes}
            self._proportions = {pid: self._proportions[pid] for pid in pids if pid in self._proportions}
        self.members, self._pids, self._just_swept = members, pids, False

    def stale(self) -> bool:
        return len(self.members) > 1 and self._activity() != self._activity_when_sampled

    def _activity(self) -> tuple[int, int]:
        """No page is copied without a fault, or let go of without a change in size."""
        return sum(m.stat.faults for m in self.members), sum(m.sizes.anon_bytes for m in self.members)

    def sample(self) -> None:
        self.sampled_at, newest = time.monotonic(), self.members[-1]
        if self._grid is None or newest.pid not in self._shared_bytes:
            sizes = {member.pid: member.sizes.anon_bytes for member in (self.members[0], newest)}
            self._grid = pagemap.lay_grid(sizes, self._root) or self._grid
        if self._grid is None:
            return
        union = 0
        counts = {}
        for pid in self._pids:
            if (shared := pagemap.read_shared(pid, self._grid, self._root)) is not None:
                union |= shared
                counts[pid] = shared.bit_count()
        self._shared_bytes.update({pid: count * self._grid.bytes_per_entry for pid, count in counts.items()})
        in_eldest = counts.get(self._pids[0], 0)
        in_forks = sum(counts.values()) - in_eldest
        # Pages that the eldest has since replaced live on among the forks, and count once there.
        self._among_forks = (union.bit_count() - in_eldest) / in_forks if in_forks else 0.0
        self._activity_when_sampled = self._activity()

    def sweep_seconds(self) -> float:
        resident = [member.sizes.resident_bytes for member in self.members]
        return (
            sum(resident) * _SWEEP_SECONDS_PER_BYTE if max(resident) <= LARGEST_SWEPT_BYTES else float("inf")
        )

    def sweep(self) -> None:
        now = time.monotonic()
        self.sweep_due = now + min(max((now - self.born) / 4, _SWEEP_GAP_SECONDS[0]), _SWEEP_GAP_SECONDS[1])
        rollups = [read_rollup(pid, self._root) for pid in self._pids]
        if not all(b"Pss" in rollup and b"Anonymous" in rollup for rollup in rollups):
            return
        for member, rollup in zip(self.members, rollups, strict=True):
            anon, pss = rollup[b"Anonymous"], rollup[b"Pss"]
            mapped = rollup.get(b"Rss", anon) - anon
            mapped_pss = pss - rollup[b"Pss_Anon"] if b"Pss_Anon" in rollup else mapped / len(self.members)
            swap = (
                rollup.get(b"SwapPss", 0) / rollup[b"Swap"]
                if rollup.get(b"Swap")
                else float(member is self.members[0])
            )
            self._proportions[member.pid] = _Proportions(
                mapped_pss / mapped if mapped else 1.0, swap, rollup.get(b"LazyFree", 0)
            )
        estimated = sum(self._inherited())
        # Kernels before 5.3 do not split PSS by kind, and the sample stands uncorrected.
        if estimated and not self.stale() and b"Pss_Anon" in rollups[0]:
            exact = sum(rollup[b"Anonymous"] - rollup[b"Pss_Anon"] for rollup in rollups)
            self._correction, self._just_swept = exact / estimated, True

    def shares(self) -> dict[int, Share]:
        inherited = [amount * self._correction for amount in self._inherited()]
        # In proportional terms the eldest gives up its part of the shared pages too.
        weights = [max(inherited), *inherited[1:]]
        saving = sum(inherited) / sum(weights) if any(weights) else 0.0
        shares = {}
        for member, less, weight in zip(self.members, inherited, weights, strict=True):
            sizes = member.sizes
            unswept = _Proportions(1 / len(self.members), float(member is self.members[0]))
            mapped, swap, given_back = self._proportions.get(member.pid, unswept)
            pss = max(0, sizes.anon_bytes - weight * saving) + (sizes.file_bytes + sizes.shmem_bytes) * mapped
            own = max(0, round(sizes.anon_bytes - less))
            shares[member.pid] = Share(own, round(sizes.swap_bytes * swap), round(pss), given_back)
        return shares

    def _inherited(self) -> list[float]:
        """A fork that could not be sampled yet is taken to share all that it can."""
        eldest, *forks = self.members
        return [0.0] + [
            self._shared_bytes[fork.pid] * (1 - self._among_forks)
            if fork.pid in self._shared_bytes
            else min(fork.sizes.anon_bytes, eldest.sizes.anon_bytes)
            for fork in forks
        ]


def _borrows(process: Process, families: dict[int, list[Process]]) -> bool:
    parent = next((p for p in families.get(process.stat.image, ()) if p.pid == process.stat.ppid), None)
    return parent is not None and all(
        min(pair) >= _SAME_SIZE_SHARE * max(pair)
        for pair in zip(process.sizes[1:3], parent.sizes[1:3], strict=True)
    )


class Sharing:
    def __init__(self, sampling: Budget, sweeping: Budget, root: str = "/proc") -> None:
        self._sampling, self._sweeping, self._root = sampling, sweeping, root
        self._families: dict[int, _Family] = {}

    def shares(self, processes: list[Process]) -> dict[int, Share]:
        """By PID, for processes given eldest first. Another user's processes are left out."""
        shares = {}
        members: dict[int, list[Process]] = {}
        for process in processes:
            if process.stat.faults < _FAULTS_OF_A_REAL_FORK and _borrows(process, members):
                shares[process.pid] = BORROWED
            elif process.stat.image:  # Without permission the kernel shows the address as 0.
                members.setdefault(process.stat.image, []).append(process)
        self._families = {image: self._families.get(image) or _Family(self._root) for image in members}
        for image, family in self._families.items():
            family.update(members[image])
        now = time.monotonic()
        for family in sorted(self._families.values(), key=lambda family: family.sampled_at):
            if family.stale() and self._sampling.affords():
                with self._sampling.spending():
                    family.sample()
            if now >= family.sweep_due and self._sweeping.affords(family.sweep_seconds()):
                with self._sweeping.spending():
                    family.sweep()
            shares.update(family.shares())
        return shares
