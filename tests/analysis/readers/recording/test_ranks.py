from dataclasses import replace

import numpy as np
import pandas as pd

from jobmem_analysis.model.run import Track
from jobmem_analysis.readers.recording.ranks import add_ranks


def rank(number, times, held, **job):
    frame = pd.DataFrame({"time_s": times, "held_bytes": held, "held_max_bytes": held, "limit_bytes": 900})
    processes = frame.assign(process=0, pid=100 + number, rank=number, name="python", role="main")
    gpus = frame.assign(uuid="GPU-0", name="card", job_bytes=5, used_bytes=70)
    return Track.of(frame.assign(**job), processes, gpus, "n1", totals="cgroup")


def test_memory_adds_up_but_the_limit_does_not_and_a_kill_outlives_its_rank():
    steady = rank(0, [0, 1, 2, 3], [10] * 4, oom_kills=0)
    killed = rank(1, [0.5, 1.5, 1.75], [100, 200, 150], oom_kills=[0, 0, 1])
    node = add_ranks([steady, killed, Track.of(pd.DataFrame())])
    assert node.job["time_s"].tolist() == [0, 1, 1.5, 1.75, 2, 3]
    assert node.job["held_bytes"].tolist() == [10, 110, 210, 160, 10, 10]
    assert node.job["oom_kills"].tolist() == [0, 0, 0, 1, 1, 1]
    assert set(node.job["limit_bytes"]) == {900} and np.isnan(node.job["cache_bytes"]).all()
    assert node.processes.groupby("time_s")["held_bytes"].sum().tolist() == node.job["held_bytes"].tolist()
    assert node.processes.groupby("process")["rank"].first().tolist() == [0, 1]
    assert node.gpus[["job_bytes", "used_bytes"]].iloc[1].tolist() == [10, 70]


def test_a_segment_that_all_ranks_map_counts_once_and_their_own_segments_add_up():
    def held(tmpfs_bytes):
        tracks = [rank(n, [0, 1], [65, 65], shmem_bytes=60, shm_used_bytes=tmpfs_bytes) for n in range(4)]
        return add_ranks([replace(track, totals="processes") for track in tracks]).job["held_bytes"].max()

    assert (held(60), held(240), held(0)) == (80, 260, 260)
