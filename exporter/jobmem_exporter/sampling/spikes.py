"""Spikes too short for any reading, recovered from the kernel's high-water marks."""

from jobmem_exporter.base.sample import ProcessUsage, Sample
from jobmem_exporter.sources.node import read_huge_faults
from jobmem_exporter.sources.pagemap import PAGE_BYTES

# The kernel's counters are approximate, and two reads of one mark can differ by this factor.
_MARK_TOLERANCE = 1.02
# A huge page stands in for one page of 8-byte page table entries.
_HUGE_PAGE_BYTES = PAGE_BYTES * PAGE_BYTES // 8
# The node's count of huge pages is slow to read, and an old one only makes the bound looser.
_READINGS_PER_COUNT = 16


class Spikes:
    def __init__(self) -> None:
        self._earlier: dict[tuple[int, int], ProcessUsage] = {}
        self._highest_mark_bytes = 0
        self._faults: dict[int, int] = {}
        self._readings = self._huge_faults = 0

    def missed_bytes(self, sample: Sample) -> int:
        """How far above this reading the job went since the one before."""
        missed = 0
        for identity, usage in sample.processes:
            earlier = self._earlier.get((identity.pid, identity.start_ticks))
            if earlier and usage.peak_bytes > earlier.peak_bytes:
                # The mark counts mapped files too, and unmapping one is no spike.
                unmapped = max(0, earlier.file_bytes - usage.file_bytes)
                spike = usage.peak_bytes - _resident_bytes(usage) - unmapped
                if spike > missed and sample.faults and identity.pid in self._faults:
                    freed = earlier.anon_bytes + earlier.shmem_bytes - usage.anon_bytes - usage.shmem_bytes
                    faults = sample.faults[identity.pid] - self._faults[identity.pid]
                    spike = self._without_files(spike, freed + faults * PAGE_BYTES)
                missed = max(missed, spike)
            elif not earlier and (usage.held_bytes or 0) >= usage.anon_bytes:
                # New, and no fork, which would have inherited its mark.
                missed = max(missed, usage.peak_bytes - _resident_bytes(usage))
            self._highest_mark_bytes = max(self._highest_mark_bytes, usage.peak_bytes)
        self._earlier = {(i.pid, i.start_ticks): usage for i, usage in sample.processes}
        self._faults = sample.faults or {}
        if not self._readings % _READINGS_PER_COUNT:
            self._huge_faults = read_huge_faults()
        self._readings += 1
        return missed

    def _without_files(self, spike_bytes: int, small_pages_bytes: int) -> int:
        """A file can come and go between readings too, but each page of new memory costs a fault."""
        if spike_bytes <= small_pages_bytes + _HUGE_PAGE_BYTES:
            return spike_bytes
        huge_pages_bytes = (read_huge_faults() - self._huge_faults) * _HUGE_PAGE_BYTES
        return min(spike_bytes, small_pages_bytes + huge_pages_bytes)

    def last_bytes(self, mark_bytes: int) -> int:
        """How far above the last reading the job went, given the highest mark of its life."""
        if not self._earlier or mark_bytes <= self._highest_mark_bytes * _MARK_TOLERANCE:
            return 0
        largest = max(self._earlier.values(), key=lambda usage: usage.peak_bytes)
        # A mark that some short-lived process set long ago looks the same. That errs on the safe side.
        return mark_bytes - _resident_bytes(largest)


def _resident_bytes(usage: ProcessUsage) -> int:
    return usage.anon_bytes + usage.file_bytes + usage.shmem_bytes
