"""The bound on processes that no reading saw."""

from types import SimpleNamespace

import pytest

from jobmem_exporter.base.units import MIB
from jobmem_exporter.sampling import brief_processes


@pytest.mark.parametrize(
    ("last_faults", "largest_mib", "is_counted"),
    [(140, None, False), (140, 301, False), (50_000, None, True), (600, 324, True)],
)
def test_an_exit_is_not_charged_with_the_huge_pages_of_other_jobs(
    monkeypatch, last_faults, largest_mib, is_counted
):
    """Workers on huge pages take as few faults as an exit, but one of them was larger than what was seen."""
    huge = iter(range(0, 2000 * MIB, 200 * MIB))
    monkeypatch.setattr(brief_processes, "read_huge_fault_bytes", lambda: next(huge))
    brief = brief_processes.BriefProcesses(None)
    for faults, reaped in (({7: 9000}, 0), ({7: 9000}, 0), ({}, 9000 + last_faults)):
        job = SimpleNamespace(held_bytes=300 * MIB)
        seen = [SimpleNamespace(usage=SimpleNamespace(peak_bytes=300 * MIB)) for _ in faults]
        sample = SimpleNamespace(totals="processes", faults=faults, reaped_faults=0, job=job, processes=seen)
        brief.add(sample, reaped)
    assert (brief.peak_bytes(largest_mib and largest_mib * MIB) > 300 * MIB) is is_counted


def test_many_exits_at_once_are_not_charged_with_them_either(monkeypatch):
    huge = iter(range(0, 2000 * MIB, 200 * MIB))
    monkeypatch.setattr(brief_processes, "read_huge_fault_bytes", lambda: next(huge))
    brief, alive = brief_processes.BriefProcesses(None), dict.fromkeys(range(5), 9000)
    for faults, reaped in ((alive, 0), (alive, 0), ({}, 5 * 9500)):
        job = SimpleNamespace(held_bytes=300 * MIB)
        brief.add(
            SimpleNamespace(totals="processes", faults=faults, reaped_faults=0, job=job, processes=[]), reaped
        )
    assert brief.peak_bytes(None) < 310 * MIB
