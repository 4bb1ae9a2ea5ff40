"""What a real process's high-water mark says of the time between two readings."""

import itertools
import subprocess
import sys

import pytest

from jobmem_exporter.base.units import MIB
from jobmem_exporter.sampling import spikes
from jobmem_exporter.sampling.sampler import Sampler

JOB = """
import mmap, sys
print(flush=True)
input()
if sys.argv[1] == "file":
    with open(sys.argv[2], "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        mapped[::4096]
else:
    with mmap.mmap(-1, 100 << 20, flags=mmap.MAP_PRIVATE) as block:
        block.madvise(mmap.MADV_NOHUGEPAGE)
        block[::4096] = bytes(25_600)
print(flush=True)
input()
"""


@pytest.mark.parametrize(
    ("kind", "huge_faults", "least_mib", "most_mib"),
    [("memory", 0, 90, 110), ("file", 0, 0, 25), ("file", 50, 90, 110)],
    ids=["new memory", "a mapped file", "a mapped file that huge pages could explain"],
)
def test_only_new_memory_is_a_spike(tmp_path, monkeypatch, kind, huge_faults, least_mib, most_mib):
    # The count is the whole machine's, which other tests share.
    monkeypatch.setattr(spikes, "read_huge_fault_bytes", itertools.count(0, huge_faults * 2 * MIB).__next__)
    (tmp_path / "data").write_bytes(bytes(100 * MIB))
    command = [sys.executable, "-c", JOB, kind, tmp_path / "data"]
    sampler, watch = Sampler(started_at=0), spikes.Spikes()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
        for _ in range(2):
            job.stdout.readline()
            missed = watch.missed_bytes(sampler.sample([job.pid], None, own=False))
            job.stdin.write(b"\n")
    assert least_mib * MIB <= missed <= most_mib * MIB
