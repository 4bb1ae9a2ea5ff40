"""What only an admin can set up, from stand-ins for the kernel's counters."""

from jobmem_exporter.base.units import MIB
from jobmem_exporter.sampling.pinned import HugePages
from jobmem_exporter.sources import node
from jobmem_exporter.sources.cgroup import parse_account
from jobmem_exporter.sources.proc import Process, Sizes, parse_status


def test_huge_pages_that_workers_share_count_once_beside_a_neighbours(monkeypatch):
    def amounts(pool_mib, *mapped_mib):
        monkeypatch.setattr(node, "read_huge_page_pool_bytes", lambda: pool_mib * MIB)
        sizes = (Sizes(0, 0, 0, 0, 0, hugetlb_bytes=mib * MIB) for mib in mapped_mib)
        return sum(pages.amounts([Process(pid, None, each) for pid, each in enumerate(sizes)]).values()) / MIB

    monkeypatch.setattr(node, "has_huge_page_pool", lambda: True)
    pages = HugePages()
    assert amounts(500, 0) == 0
    assert amounts(600, 100, 100, 100, 100) == 100
    assert amounts(900, 100, 100, 100, 100) == 400


def test_a_process_says_how_much_of_hugetlbfs_it_maps():
    with open("/proc/self/status", "rb") as status:
        head, key, _ = status.read().partition(b"HugetlbPages:")
    assert parse_status(head + key + b"\t 4096 kB\n").hugetlb_bytes == 4 * MIB


def test_cgroup_v2_shows_locked_files_and_charged_huge_pages():
    mib = {"anon": 10, "file": 500, "shmem": 20, "inactive_file": 80, "unevictable": 400, "hugetlb": 6}
    memory = parse_account("".join(f"{key} {size * MIB}\n" for key, size in mib.items()).encode()).memory
    assert (memory.held_bytes, memory.cache_bytes) == (436 * MIB, 80 * MIB)


def test_locked_files_count_whole_though_the_count_of_the_cache_lags():
    mib = {"total_rss": 10, "total_cache": 125, "total_shmem": 0, "total_unevictable": 200}
    memory = parse_account("".join(f"{key} {size * MIB}\n" for key, size in mib.items()).encode()).memory
    assert (memory.held_bytes, memory.cache_bytes) == (200 * MIB, 0)
