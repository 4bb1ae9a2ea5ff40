"""With made-up readings, since a real recorder cannot be made to look at the right millisecond."""

import os
from types import SimpleNamespace

import pytest

from jobmem_exporter.base.sample import ProcessIdentity, ShmSample
from jobmem_exporter.base.units import MIB
from jobmem_slurm.recorder import tmpfs_watch

MAIN = ProcessIdentity(os.getpid(), 1, 1, "python", "main", None)
WORKER = ProcessIdentity(os.getppid(), 2, MAIN.pid, "loader", "worker", None)


@pytest.mark.parametrize(("glimpsed_mib", "blamed"), [(96, True), (95, False)])
def test_a_tmpfs_that_is_full_only_between_two_readings(monkeypatch, glimpsed_mib, blamed):
    def show(used_mib):
        monkeypatch.setattr(tmpfs_watch, "read_shm", lambda *_: ShmSample(used_mib * MIB, 96 * MIB))

    def read(seconds, used_mib, *identities):
        show(used_mib)
        watch.read(seconds, SimpleNamespace(processes=[(identity, None) for identity in identities]))

    monkeypatch.setattr(tmpfs_watch, "_written_bytes", lambda pid: 0)
    show(0)
    watch = tmpfs_watch.TmpfsWatch()
    read(1, 10, MAIN, WORKER)
    assert not watch.filling
    read(2, 90, MAIN, WORKER)
    assert watch.filling
    show(glimpsed_mib)
    watch.check_if_full(2.5)
    read(3, 0, MAIN)
    assert (f"loader (PID {WORKER.pid}) ended right then" in (watch.bus_error or "")) == blamed
