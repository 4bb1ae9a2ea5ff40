"""Made-up runs of every shape that a report has to draw."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jobmem_analysis.model.inspection import Inspection
from jobmem_analysis.model.inspection.holders import HeapSearch, HolderHistory, Site
from jobmem_analysis.model.inspection.stacks import Frame, Program, StackSample
from jobmem_analysis.model.run import Mark, Run, Task, Track
from jobmem_exporter.base.units import GIB, MIB

WEEK = 7 * 86400
SPIKE_BYTES = 400 * GIB


def track(rate=0.0, seconds=3600, step=6, workers=4, node="n17", name="python", seed=0, limit=16 * GIB):
    """Workers with a sawtooth, which share `rate` bytes a second of growth, under a flat main process."""
    times = np.arange(0, seconds + 1, step, dtype=float)
    noise = np.random.default_rng(seed).normal(0, 2 * MIB, (workers + 1, len(times)))
    each = 300 * MIB + noise + times % (seconds / 12) / seconds * 600 * MIB + rate / workers * times
    each[0] = 2 * GIB + noise[0]
    each *= np.minimum(1, (times + step) / (5 * step))
    numbers = np.tile(np.arange(workers + 1), len(times))
    processes = pd.DataFrame(
        {"time_s": np.repeat(times, workers + 1), "process": numbers, "pid": 4100 + numbers}
    ).assign(role=np.where(numbers, "worker", "main"), held_bytes=each.T.ravel(), anon_bytes=each.T.ravel())
    processes["name"] = pd.Series(name, processes.index, object)  # Arrow's strings refuse a lone surrogate.
    job = pd.DataFrame({"time_s": times, "anon_bytes": each.sum(axis=0), "shmem_bytes": 700 * MIB})
    job = job.assign(held_bytes=job["anon_bytes"] + job["shmem_bytes"], limit_bytes=limit, files=40)
    job["cache_bytes"] = np.minimum(times * 8 * MIB, np.maximum(limit - job["held_bytes"], 0))
    return Track.of(job, processes, node=node, totals="cgroup")


def run(*tracks, **task):
    task = {"job_id": "81234", "ending": "completed", "exit_code": 0} | task
    return Run((Task(tracks, **task),), "brisk-otter-41", "recording")


def leak():
    marks = tuple(Mark(at * 300.0, f"epoch {at}") for at in range(1, 12))
    return run(
        replace(track(2 * MIB), marks=marks), ending="running", exit_code=None, time_limit_seconds=43200
    )


def inspection(text="evaluate"):
    """The main process trains and then evaluates, while the first worker fills a list."""
    calls = [
        Frame(f"{text}.py", 9, "main"),
        Frame(f"{text}.py", 31, text),
        Frame("torch/nn.py", 4, "linear", "library"),
    ]
    training = StackSample(0, 1199, 4100, (calls[0], Frame(f"{text}.py", 12, "train")), 1200, 1200)
    stacks = [
        StackSample(1200, 3600, pid, tuple(calls), 2400, 2400, GIB, True, 2 * GIB, 3600)
        for pid in (4100, 4101)
    ]
    times = tuple(np.arange(100.0, 3601, 500))
    sizes = {"items": times, "anon": tuple(at * MIB / 2 for at in times)}
    holder = HolderHistory(
        4101, f"{text}.kept", "list", times, sizes, text, sites=(Site(f"{text}.py", 31, "appended"),)
    )
    program = Program(4100, "python", "3.12.4", f"{text}.py", ((text, "2.1"), ("torch", "2.13.0")))
    searches = (HeapSearch(4101, times, finished=True),)
    return Inspection(programs=(program,), stacks=(training, *stacks), holders=(holder,), searches=searches)


def inspected():
    return run(replace(track(2 * MIB), inspection=inspection()), started_at=1.8e9)


def healthy():
    return run(track())


def nodes():
    return run(*(track(2 * MIB * (at == 5), node=f"n{at}", seed=at, workers=3 + at % 3) for at in range(9)))


def ranks():
    """Eight on one node, of which the smallest grows."""
    times = np.arange(0, 3601, 6, dtype=float)
    each = np.array([np.full(len(times), 2.0 * GIB + rank * 40 * MIB) for rank in range(8)])
    each[5] = 300 * MIB + times * MIB / 2
    numbers = np.tile(np.arange(8), len(times))
    processes = pd.DataFrame(
        {"time_s": np.repeat(times, 8), "process": numbers, "pid": 4100 + numbers, "rank": numbers}
    ).assign(role="main", name="python", held_bytes=each.T.ravel(), anon_bytes=each.T.ravel())
    job = pd.DataFrame({"time_s": times, "anon_bytes": each.sum(axis=0), "held_bytes": each.sum(axis=0)})
    return run(Track.of(job.assign(limit_bytes=20 * GIB), processes, node="n17", totals="cgroup"))


def array(count=12):
    tasks = [
        Task(
            (track(at % 5 // 3 * MIB * (1 + at % 7 / 7), step=30, seed=at),),
            str(900 + at),
            "900",
            at,
            ending="completed",
        )
        for at in range(count)
    ]
    return Run(tuple(tasks), "sweep-7", "recording")


def gpu():
    host = track()
    times = host.job["time_s"]
    used = [8 * GIB + times // 200 * 512 * MIB, 8 * GIB + times * 0]
    gpus = pd.concat(
        pd.DataFrame(
            {"time_s": times, "uuid": f"GPU-{at}f3a9c1e-77", "name": "A100", "job_bytes": own}
        ).assign(used_bytes=own, total_bytes=40 * GIB)
        for at, own in enumerate(used)
    )
    job = host.job.assign(gpu_bytes=sum(used), files=40 + times // 4)
    return run(Track.of(job, host.processes, gpus, "n17", totals="cgroup"))


def log():
    job = track(MIB).job[["time_s", "held_bytes"]].query("not 1500 < time_s < 1900")
    return Run((Task((Track.of(job, totals="summed-rss"),)),), title="psrecord.txt")


def week(step=60):
    """With 300 workers, a mark a minute, and one spike between two rows."""
    plain = track(100_000, WEEK, step, workers=300, limit=512 * GIB)
    highest = plain.job["held_bytes"].where(plain.job.index != len(plain.job) // 3, SPIKE_BYTES)
    marks = tuple(Mark(at * 60.0, f"step {at}") for at in range(WEEK // 60))
    return run(replace(plain, job=plain.job.assign(held_max_bytes=highest), marks=marks))


def one_sample():
    return run(Track.of(pd.DataFrame({"time_s": [0.0], "held_bytes": [0.0]})))


def no_samples():
    return run(Track.of(pd.DataFrame()), ending="unknown")


def named(text):
    """With `text` wherever a user chooses the words."""
    tracks = tuple(
        replace(
            track(2 * MIB, node=f"{text}{at}", name=text),
            marks=(Mark(9, text),),
            notes=(text,),
            inspection=inspection(text),
        )
        for at in range(2)
    )
    return Run((Task(tracks, job_id=text, name=text), Task(tracks, name=text)), text, "recording")


SCENES = {
    one.__name__: one
    for one in (leak, inspected, healthy, nodes, ranks, array, gpu, log, one_sample, no_samples)
}
