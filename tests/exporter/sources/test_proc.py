import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobmem_exporter.sources import cgroup, files, mounts, proc
from jobmem_exporter.sources.process_tree import ProcessTree

PARSERS = [
    (proc.parse_stat, "/proc/self/stat"),
    (proc.parse_status, "/proc/self/status"),
    (files.parse_counters, "/proc/self/smaps_rollup"),
    (mounts.parse_mounts, "/proc/self/mountinfo"),
    (cgroup.parse_membership, "/proc/self/cgroup"),
    (cgroup.parse_account, "/proc/meminfo"),
]


@pytest.mark.parametrize(("parse", "path"), PARSERS)
@given(noise=st.binary(), start=st.integers(0, 1200), length=st.integers(0, 1200))
def test_parsers_take_anything(parse, path, noise, start, length):
    real = Path(path).read_bytes()
    for text in (noise, real[:start] + noise + real[start + length :]):
        assert isinstance(parse(text), tuple | list | dict | None)


def test_a_process_with_an_awkward_name():
    program = (
        "import sys; open('/proc/self/comm', 'wb').write(b'a) R 1 (\\n\\xff'); print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        found, memory = proc.read_process(child.pid), psutil.Process(child.pid).memory_info()
        child.communicate(b"\n")
    assert (found.stat.name, found.stat.ppid) == ("a) R 1 (\n\ufffd", os.getpid())
    assert found.sizes.anon_bytes + found.sizes.file_bytes == pytest.approx(memory.rss, rel=0.1)
    assert proc.read_process(child.pid) is None


def test_mount_points_with_spaces():
    (mount,) = mounts.parse_mounts(b"36 27 0:32 / /mnt/my\\040disk rw shared:1 - tmpfs none rw,size=1k\n")
    assert (mount.point, mount.type, mount.options) == ("/mnt/my disk", "tmpfs", ("rw", "size=1k"))


def test_a_reused_pid_changes_sides(tmp_path):
    def start(pid, parent):
        folder = tmp_path / "starting"
        folder.mkdir()
        (folder / "stat").write_text(f"{pid} (x) S {parent}" + " 0" * 48)
        if (tmp_path / str(pid)).exists():
            (tmp_path / str(pid)).rename(tmp_path / f"ended-{folder.stat().st_ino}")
        folder.rename(tmp_path / str(pid))
        (tmp_path / "loadavg").write_text(f"0 0 0 1/9 {pid}{parent}")

    for pid, parent in ((1, 0), (10, 1), (5, 11), (11, 10), (12, 1)):
        start(pid, parent)
    tree = ProcessTree(10, str(tmp_path))
    assert tree.pids() == [5, 11]
    start(12, 11)
    start(5, 1)
    assert tree.pids() == [11, 12]
