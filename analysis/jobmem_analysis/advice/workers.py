"""What a job's workers mean for its request: there may be too many, and their spikes may coincide."""

import numpy as np
import pandas as pd

from jobmem_analysis.model.columns import distinct_times, process_series, values
from jobmem_analysis.model.diagnosis import NodeDiagnosis
from jobmem_analysis.model.request import Crowd
from jobmem_analysis.model.run import Task
from jobmem_exporter.base.units import MIB

# The workers beyond one for each core must hold this share of the job, and this much unless it was killed.
_SURPLUS_SHARE, _SURPLUS_BYTES = 0.4, 256 * MIB
# A process with less than this share of a large worker's size is a helper, or has only just started.
_WORKING_SHARE = 0.25
# Less than this share of the peak is within any request's margin.
_NOTABLE_SHARE = 0.1


def overlap_bytes(node: NodeDiagnosis) -> int:
    """How far above the peak another run may go, if spikes that fell apart this time fall together.

    All of a few workers may do so, but not all of many: the square root of their number is allowed for.
    """
    frame, peak_bytes = node.track.processes, node.peak_held_bytes or 0
    workers = ((frame["role"] == "worker") | frame["rank"].notna()).to_numpy()
    if not workers.any():
        return 0
    # A mark counts mapped files too, so a process is taken to have had the most of them that it ever had.
    numbers, distinct = pd.factorize(values(frame, "process"), use_na_sentinel=False)
    files = np.full(len(distinct), np.nan)
    np.fmax.at(files, numbers, np.where(workers, values(frame, "file_bytes"), np.nan))
    below_mark = values(frame, "peak_bytes") - files[numbers] - values(frame, "anon_bytes")
    below_mark -= values(frame, "shmem_bytes")
    del numbers  # There may be millions of rows.
    below_mark = np.fmax(below_mark[workers], 0)
    times, at = distinct_times(values(frame, "time_s")[workers])
    job = node.track.job
    worst = np.interp(times, values(job, "time_s"), values(job, "held_bytes")) + np.bincount(at, below_mark)
    row = int(np.argmax(np.nan_to_num(worst)))
    then = below_mark[(at == row) & np.isfinite(values(frame, "pid"))[workers]]
    extra_bytes = min(worst[row] - peak_bytes, np.sqrt(len(then)) * then.max(initial=0.0))
    return round(extra_bytes) if len(then) > 1 and extra_bytes > _NOTABLE_SHARE * peak_bytes else 0


def crowd(task: Task, node: NodeDiagnosis) -> Crowd | None:
    frame, cores = node.track.processes, node.track.cores
    workers = ((frame["role"] == "worker") & frame["rank"].isna()).to_numpy()
    if (
        not cores
        or not workers.any()
        or any(f.verdict == "leak" and f.resource == "processes" for f in node.findings)
    ):
        return None
    sizes = np.nan_to_num(process_series(frame, "memory")[workers], copy=False)
    times, at = distinct_times(values(frame, "time_s")[workers])
    fullest = int(np.argmax(np.bincount(at, sizes)))
    named = np.isfinite(values(frame, "pid"))[workers]
    listed = sizes[(at == fullest) & named]
    if not len(listed) or not (large_bytes := np.quantile(listed, 0.9)):
        return None
    working = listed[listed >= _WORKING_SHARE * large_bytes]
    each_bytes = float(np.median(working))
    # A recording sums the processes that are too many to list.
    count = len(working) + round(sizes[(at == fullest) & ~named].sum() / each_bytes)
    held_bytes = float(
        np.interp(times[fullest], values(node.track.job, "time_s"), values(node.track.job, "held_bytes"))
    )
    surplus_bytes = (count - cores) * each_bytes
    least_bytes = 0 if task.ending == "oom-kill" else _SURPLUS_BYTES
    if not surplus_bytes > max(_SURPLUS_SHARE * (node.peak_held_bytes or held_bytes), least_bytes):
        return None
    rest_bytes = max(0.0, held_bytes - sizes[at == fullest].sum())
    return Crowd(count, round(each_bytes), cores, round(rest_bytes + cores * working.max()))
