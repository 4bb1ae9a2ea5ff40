"""On a constructed cgroup v1 tree, since a neighbour's kill cannot be timed on a real one."""

import pytest

from jobmem_exporter.sources import node
from jobmem_exporter.sources.cgroup import Cgroup
from jobmem_slurm.recorder.scopes.job_kills import JobKills


@pytest.mark.parametrize(
    ("before", "after", "node_kills", "kills"),
    [
        pytest.param((10, 0, 0, 0), (10, 0, 9, 0), 1, 1, id="a step died and went between two readings"),
        pytest.param((95, 0, 0, 0), (10, 0, 0, 0), 1, 1, id="a step at its limit went"),
        pytest.param((95, 0, 0, 0), (10, 0, 9, 1), 1, 1, id="a kill that is still on show counts once"),
        pytest.param((95, 0, 0, 0), (10, 0, 9, 0), 0, 0, id="a full step ended by itself"),
        pytest.param((50, 0, 0, 0), (10, 0, 0, 0), 1, 0, id="a neighbour died as our step ended"),
        pytest.param((10, 90, 5, 0), (10, 90, 9, 0), 1, 0, id="a neighbour died as we read files"),
        pytest.param((10, 90, 5, 0), (10, 0, 9, 0), 1, 0, id="a neighbour died as we deleted those files"),
    ],
)
def test_whose_kill(tmp_path, monkeypatch, before, after, node_kills, kills):
    def show(held, cache, refusals, own_kills):
        stat = f"total_rss {held}\ntotal_cache {cache}\ntotal_shmem 0\nhierarchical_memory_limit 100\n"
        (tmp_path / "memory.stat").write_text(stat)
        (tmp_path / "memory.memsw.failcnt").write_text(f"{refusals}\n")
        (tmp_path / "memory.oom_control").write_text(f"oom_kill {own_kills}\n")

    show(*before)
    monkeypatch.setattr(node, "read_oom_kills", lambda: 40)
    counter = JobKills(Cgroup(str(tmp_path), 1, str(tmp_path)))
    assert counter.read() == 0
    show(*after)
    monkeypatch.setattr(node, "read_oom_kills", lambda: 40 + node_kills)
    assert [counter.read(), counter.read()] == [kills, kills]
