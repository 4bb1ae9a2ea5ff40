"""Processes and mounts that once hid memory from the sampler, or could hang it."""

import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from jobmem_exporter.base.units import MIB
from jobmem_exporter.sampling.sampler import Sampler
from jobmem_exporter.sources.cgroup import memory_mount
from jobmem_exporter.sources.mounts import Mount
from jobmem_exporter.sources.segments import Tmpfs
from tests.support import wait_for

GROW = "def grow(): kept = [(b'x' * (50 << 20), print(flush=True)) for _ in sys.stdin]"


@contextmanager
def growing(start):
    """Yields the PID and a function that adds 50 MiB."""
    command = [sys.executable, "-c", f"import ctypes, sys, threading\n{GROW}\n{start}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        try:
            yield child.pid, lambda: child.stdin.write(b"\n") and child.stdout.readline()
        finally:
            child.kill()


def test_a_users_program_named_like_a_helper_is_measured():
    with growing("open('/proc/self/comm', 'w').write('jobmem-test.py'); grow()") as (pid, grow):
        grow()
        (process,) = Sampler(0).sample([pid], None, own=False).processes
    assert (process.identity.name, process.usage.anon_bytes > 50 * MIB) == ("jobmem-test.py", True)


@pytest.mark.parametrize("brief", [False, True])
def test_a_process_whose_first_thread_has_exited_is_still_seen_to_grow(brief):
    sampler, held = Sampler(0, brief=brief), []
    with growing("threading.Thread(target=grow).start(); ctypes.CDLL(None).pthread_exit(0)") as (pid, grow):
        wait_for(lambda: psutil.Process(pid).status() == psutil.STATUS_ZOMBIE, "the first thread to exit")
        for _ in range(2):
            grow()
            held.append(sampler.sample([pid], None, own=False).job.held_bytes)
    assert held[1] - held[0] == pytest.approx(50 * MIB, rel=0.05)


def test_a_mount_beneath_or_over_a_tmpfs_is_not_taken_for_one():
    kinds = [("/", "ext4"), ("/run", "tmpfs"), ("/run/nfs", "nfs"), ("/run/nfs/shm", "tmpfs")]
    kinds += [("/tmp", "tmpfs"), ("/tmp", "fuse"), ("/run/one-file", "nfs")]
    tmpfs = Tmpfs.of([Mount(number, "/", point, kind, ()) for number, (point, kind) in enumerate(kinds)])
    assert all(map(tmpfs.holds, ["/run/a", "/run/nfs2/a", "/run/nfs/shm/a", "/memfd:a (deleted)"]))
    assert not any(map(tmpfs.holds, ["/run/nfs/a", "/tmp/a", "/run/one-file", "/home/a"]))


def test_a_bound_file_or_a_covered_mount_is_not_the_hierarchy():
    covered, whole, one_file = (
        Mount(1, root, point, "cgroup2", ())
        for root, point in [("/", "/sys/fs/cgroup"), ("/box", "/sys/fs/cgroup"), ("/box/cgroup.procs", "/x")]
    )
    assert memory_mount([covered, whole, one_file], 2) == whole
