from jobmem_exporter.sampling.roles import Relative, assign_roles


def roles(*processes, earlier=None):
    """Each process is (parent, name, image) and perhaps a rank; they are numbered from 1."""
    relatives = {
        pid: Relative(parent, name, "bash" if name.endswith(".sh") else name, image, *rank or [None])
        for pid, (parent, name, image, *rank) in enumerate(processes, 1)
    }
    return list(assign_roles(relatives, earlier or {}).values())


def test_a_script_is_not_the_main_process():
    found = roles((0, "train.sh", 1), (1, "python", 2), (2, "python", 2), (2, "git", 3), (1, "tee", 4))
    assert found == ["other", "main", "worker", "other", "other"]


def test_like_children_are_workers_without_a_fork():
    assert roles((0, "python", 1), (1, "ffmpeg", 2), (1, "ffmpeg", 3)) == ["main", "worker", "worker"]


def test_each_rank_is_a_main_process():
    found = roles((0, "torchrun", 1), (1, "python", 2, 0), (1, "python", 3, 1), (3, "pt_data_worker", 3, 1))
    assert found == ["other", "main", "main", "worker"]


def test_the_last_worker_stays_a_worker():
    assert roles((0, "python", 1), (1, "ffmpeg", 2), earlier={2: "worker"}) == ["main", "worker"]


def test_a_lone_shell_is_the_main_process():
    assert roles((0, "bash", 1), (1, "sleep", 2)) == ["main", "other"]
