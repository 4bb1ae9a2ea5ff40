"""Counters of the node as a whole."""

import os
import re

from jobmem_exporter.base.sample import ShmSample
from jobmem_exporter.sources.files import read, read_all


def read_shm(path: str = "/dev/shm") -> ShmSample:
    try:
        space = os.statvfs(path)
    except OSError:
        return ShmSample(None, None)
    return ShmSample((space.f_blocks - space.f_bfree) * space.f_frsize, space.f_blocks * space.f_frsize)


def read_shmem_bytes(root: str = "/proc") -> int:
    """Every tmpfs file and shared segment on the node."""
    found = re.search(rb"\nShmem:\s+(\d+)", read(f"{root}/meminfo"))
    return int(found[1]) << 10 if found else 0


def read_oom_kills(root: str = "/proc") -> int | None:
    return _read_vmstat(b"oom_kill", root)


def read_huge_faults(root: str = "/proc") -> int:
    """How many page faults got a transparent huge page."""
    return _read_vmstat(b"thp_fault_alloc", root) or 0


def _read_vmstat(name: bytes, root: str) -> int | None:
    found = re.search(rb"\n%b (\d+)" % name, read_all(f"{root}/vmstat"))
    return int(found[1]) if found else None


def read_boot_id(root: str = "/proc") -> str:
    """Names this boot and PID namespace, within which a PID and a start time identify a process."""
    boot = read_all(f"{root}/sys/kernel/random/boot_id").decode().strip()
    return f"{boot}/{os.stat(f'{root}/self/ns/pid').st_ino}"
