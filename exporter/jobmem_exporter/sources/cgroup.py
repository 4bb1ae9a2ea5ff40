"""A memory cgroup, v1 or v2."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from jobmem_exporter.base.schedulers import match_cgroup
from jobmem_exporter.base.units import MIB
from jobmem_exporter.sources.files import parse_counters, read_all, read_or_empty
from jobmem_exporter.sources.mounts import Mount, read_mounts
from jobmem_exporter.sources.pagemap import PAGE_BYTES

# The kernel charges in batches, so a charge may stand this far above anything that is held.
CHARGE_SLACK_BYTES = 4 * MIB
# v1 spells "no limit" as the largest multiple of the page size.
_UNLIMITED_BYTES = 1 << 62
# Not `kernel`, which includes the reclaimable caches of names and inodes.
_UNRECLAIMABLE_KERNEL = (
    b"slab_unreclaimable",
    b"kernel_stack",
    b"pagetables",
    b"percpu",
    b"sock",
    b"vmalloc",
)
# Picking these out costs a fifth of parsing every line.
_WANTED = re.compile(
    rb"\n(anon|file|shmem|(?:in)?active_file|unevictable|hugetlb|pgfault|kernel|slab_reclaimable|%b"
    rb"|file_mapped|workingset_refault(?:_file)?) (\d{1,20})\b" % b"|".join(_UNRECLAIMABLE_KERNEL)
)
_WANTED_V1 = re.compile(
    rb"\ntotal_(rss|cache|shmem|swap|(?:in)?active_file|unevictable|pgfault|mapped_file"
    rb"|workingset_refault_file) (\d{1,20})\b"
)


class Memory(NamedTuple):
    anon_bytes: int
    shmem_bytes: int
    kernel_bytes: int | None
    swap_bytes: int | None
    cache_bytes: int

    @property
    def held_bytes(self) -> int:
        return self.anon_bytes + self.shmem_bytes + (self.kernel_bytes or 0) + (self.swap_bytes or 0)


class Account(NamedTuple):
    """The figures that a cgroup's `memory.stat` gives."""

    memory: Memory
    locked_file_bytes: int
    """Within `memory.kernel_bytes`."""
    unevictable_bytes: int
    marked_free_bytes: int
    """Within `memory.anon_bytes`: given back with MADV_FREE, though perhaps written to since."""
    hugetlb_bytes: int | None
    """Within `memory.anon_bytes`. `None` where the kernel does not charge for them, as is usual."""
    faults: int
    mapped_bytes: int = 0
    """Mapped files within `memory.cache_bytes`, at the least: the kernel's count includes shared memory."""
    refault_bytes: int | None = None
    slab_cache_bytes: int = 0
    """The reclaimable caches of names and inodes. Only v2 lists them."""


def parse_account(text: bytes, swap_bytes: int | None = None) -> Account | None:
    """Parse `memory.stat`. v1 lists no kernel memory, so there `kernel_bytes` is only locked files."""
    first = text.find(b"total_")
    found = _WANTED.findall(b"\n" + text) if first < 0 else _WANTED_V1.findall(b"\n" + text[first:])
    stat = {key: int(value) for key, value in found}
    on_file_lists = stat.get(b"active_file", 0) + stat.get(b"inactive_file", 0)
    kernel: int | None
    if b"rss" in stat:
        anon, files, kernel, swap_bytes = stat[b"rss"], stat.get(b"cache", 0), None, stat.get(b"swap")
        shmem = stat.get(b"shmem", max(0, files - on_file_lists))
    elif b"anon" in stat:
        anon, files, shmem = stat[b"anon"], stat.get(b"file", 0), stat.get(b"shmem", 0)
        kernel = sum(stat.get(key, 0) for key in _UNRECLAIMABLE_KERNEL)
        # Only this total, which Linux has from 5.18 on, includes the data waiting in pipes.
        kernel = max(kernel, stat.get(b"kernel", 0) - stat.get(b"slab_reclaimable", 0) + stat.get(b"sock", 0))
    else:
        return None
    cache, unevictable, hugetlb = max(0, files - shmem), stat.get(b"unevictable", 0), stat.get(b"hugetlb")
    # Locking takes a file's page off the lists that reclaim scans, and MADV_FREE puts an anonymous one there.
    locked = max(0, min(unevictable, cache - on_file_lists))
    # The counters may be of different moments, but locked pages that are nothing else are a file's.
    locked = max(locked, unevictable - anon - shmem)
    kernel = (kernel or 0) + locked if locked else kernel
    memory = Memory(anon + (hugetlb or 0), shmem, kernel, swap_bytes, max(0, cache - locked))
    mapped = stat.get(b"file_mapped", stat.get(b"mapped_file", 0))
    # Before Linux 5.9 only files were counted, under the shorter name.
    refaults = stat.get(b"workingset_refault_file", stat.get(b"workingset_refault"))
    return Account(
        memory,
        locked,
        unevictable,
        max(0, on_file_lists - cache),
        hugetlb,
        stat.get(b"pgfault", 0),
        max(0, mapped - shmem - locked),
        None if refaults is None else refaults * PAGE_BYTES,
        stat.get(b"slab_reclaimable", 0),
    )


def parse_membership(text: bytes) -> tuple[int, str] | None:
    """Return the version and path of a process's memory cgroup. On a hybrid host v1 holds the memory."""
    lines = [os.fsdecode(line).split(":", 2) for line in text.splitlines() if line.count(b":") >= 2]
    v1 = [(1, path) for _, controllers, path in lines if "memory" in controllers.split(",")]
    v2 = [(2, path) for number, _, path in lines if number == "0"]
    return next(iter(v1 + v2), None)


def memory_mount(mounts: list[Mount], version: int) -> Mount | None:
    """Return the memory hierarchy's widest mount, as others may bind a part. Later mounts hide earlier."""
    matching = [
        mount
        for mount in reversed({mount.point: mount for mount in mounts}.values())
        if (mount.type == "cgroup2" if version == 2 else mount.type == "cgroup" and "memory" in mount.options)
    ]
    return min(matching, key=lambda mount: len(mount.root), default=None)


def cgroup_of(pid: int, root: str = "/proc") -> "Cgroup | None":
    """Return the nearest cgroup around a process that accounts for memory."""
    membership = parse_membership(read_all(f"{root}/{pid}/cgroup"))
    mount = membership and memory_mount(read_mounts(root), membership[0])
    if not membership or not mount:
        return None
    version, path = membership
    relative = os.path.relpath(path or "/", mount.root)
    if relative.startswith(".."):
        return None
    group = Cgroup(os.path.normpath(f"{mount.point}/{relative}"), version, mount.point)
    folder = next((path for path in group.lineage() if os.path.exists(f"{path}/memory.stat")), None)
    return Cgroup(folder, version, mount.point) if folder else None


class Cgroup:
    """A cgroup's folder with all beneath it. Its folders may vanish at any moment."""

    def __init__(self, path: str, version: int, mount_point: str) -> None:
        self.path, self.version, self.mount_point = path, version, mount_point
        # The charge, and the kernel's high-water mark of it. Both include the page cache.
        self.charge_path = f"{path}/memory.{'current' if version == 2 else 'usage_in_bytes'}"
        self.peak_path = f"{path}/memory.{'peak' if version == 2 else 'max_usage_in_bytes'}"
        self._kills_by_folder: dict[str, int] = {}
        self._shape: dict[str, tuple[int, int]] = {}

    def lineage(self) -> list[str]:
        """Return this folder and those above it."""
        paths = [self.path]
        while len(paths[-1]) > len(self.mount_point):
            paths.append(os.path.dirname(paths[-1]))
        return paths

    def folders(self) -> list[str]:
        """Return this folder and those beneath it."""
        # A folder has two links and one for each subfolder, which mostly spares listing its forty files.
        if self._shape and all(_inode_and_links(folder) == shape for folder, shape in self._shape.items()):
            return list(self._shape)
        found, shapes = [self.path], {}
        for folder in found:
            shapes[folder] = shape = _inode_and_links(folder)
            if shape[1] != 2:
                with suppress(OSError):
                    found += [entry.path for entry in os.scandir(folder) if entry.is_dir()]
        self._shape = shapes if all(links >= 2 for _, links in shapes.values()) else {}
        return found

    def pids(self, folders: list[str] | None = None) -> list[int]:
        """Return the PIDs in the cgroup's folders. 0 stands for a process outside our PID namespace."""
        lists = (read_all(f"{folder}/cgroup.procs") for folder in folders or self.folders())
        return list({int(pid) for text in lists for pid in text.split() if pid.isdigit()})

    def account(self, folder: str | None = None) -> Account | None:
        folder = folder or self.path
        swap_bytes = _number(f"{folder}/memory.swap.current") if self.version == 2 else None
        return parse_account(read_or_empty(f"{folder}/memory.stat"), swap_bytes)

    def memory(self, folder: str | None = None) -> Memory | None:
        account = self.account(folder)
        return account.memory if account else None

    def charged_bytes(self) -> int | None:
        return _number(self.charge_path)

    def lagging_bytes(self, account: Account) -> int:
        """Return how much of the charge, which is always current, the account lacks.

        The kernel may leave `memory.stat` as it was for two seconds, chiefly in a cgroup that has children.
        """
        memory = account.memory
        listed_bytes = memory.held_bytes - (memory.swap_bytes or 0) + memory.cache_bytes
        lag_bytes = (self.charged_bytes() or 0) - listed_bytes - account.slab_cache_bytes
        if self.version == 1 and lag_bytes > CHARGE_SLACK_BYTES:
            lag_bytes -= self.v1_kernel_bytes()
        return lag_bytes if lag_bytes > CHARGE_SLACK_BYTES else 0

    def peak_charged_bytes(self) -> int | None:
        return _number(self.peak_path)

    def v1_kernel_bytes(self) -> int:
        """Return v1's count of kernel memory, which includes reclaimable dentry and inode caches."""
        return _number(f"{self.path}/memory.kmem.usage_in_bytes") or 0

    def limit_bytes(self) -> int | None:
        """Return the tightest limit at or above this folder."""
        if self.version == 1:
            # This also covers ancestors that a container cannot see.
            stat = read_or_empty(f"{self.path}/memory.stat")
            found = re.search(rb"hierarchical_memory_limit (\d{1,20})\n", stat)
            return int(found[1]) if found and int(found[1]) < _UNLIMITED_BYTES else None
        return min(filter(None, map(self._own_limit_bytes, self.lineage())), default=None)

    def binding_limit_bytes(self, held_bytes: int, folders: list[str]) -> int | None:
        """Return the job's limit, or a tighter one on the step that holds most of the job's memory."""
        limit = self.limit_bytes()
        for folder in folders[1:]:
            if folder.rpartition("/")[2].startswith("task_"):
                continue  # Slurm sets none there.
            inner = self._own_limit_bytes(folder)
            if inner and (limit is None or inner < limit):
                memory = self.memory(folder)
                if memory and memory.held_bytes > held_bytes / 2:
                    limit = inner
        return limit

    def oom_kills(self, folders: list[str] | None = None) -> int | None:
        if self.version == 2:
            return parse_counters(read_or_empty(f"{self.path}/memory.events")).get(b"oom_kill")
        # v1 counts a kill in the victim's own folder only, which goes when its step ends.
        known = False
        for folder in folders or self.folders():
            kills = parse_counters(read_or_empty(f"{folder}/memory.oom_control")).get(b"oom_kill")
            known |= kills is not None
            if kills:
                self._kills_by_folder[folder] = kills
        return sum(self._kills_by_folder.values()) if known or self._kills_by_folder else None

    def pressure_seconds(self) -> float | None:
        text = read_or_empty(f"{self.path}/memory.pressure") if self.version == 2 else b""
        found = re.match(rb"some .*total=(\d{1,20})", text)
        return int(found[1]) / 1e6 if found else None

    def cpu_seconds(self) -> float | None:
        """Return the CPU time used, on v2 only: v1 keeps it in a hierarchy that may lack the job."""
        text = read_or_empty(f"{self.path}/cpu.stat") if self.version == 2 else b""
        microseconds = parse_counters(text).get(b"usage_usec")
        return None if microseconds is None else microseconds / 1e6

    def _own_limit_bytes(self, folder: str) -> int | None:
        limit = _number(f"{folder}/{'memory.max' if self.version == 2 else 'memory.limit_in_bytes'}")
        return limit if limit and limit < _UNLIMITED_BYTES else None


def _inode_and_links(folder: str) -> tuple[int, int]:
    try:
        status = os.stat(folder)
    except OSError:
        return 0, 0
    return status.st_ino, status.st_nlink


def _number(path: str) -> int | None:
    text = read_or_empty(path).strip()
    return int(text) if text.isdigit() and len(text) <= 20 else None


def job_cgroup(cgroup: Cgroup | None) -> Cgroup | None:
    """Return the cgroup of the scheduler's job around this one, if there is one and it can be seen."""
    job = match_cgroup(cgroup.path) if cgroup else None
    return Cgroup(job.path, cgroup.version, cgroup.mount_point) if cgroup and job else None
