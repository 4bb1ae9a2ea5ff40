"""Start-up and shutdown, where a track's processes show them and its curve alone cannot."""

from dataclasses import replace

import numpy as np

from jobmem_analysis.model.columns import values
from jobmem_analysis.model.growth import Episode, Growth
from jobmem_analysis.model.run import Track
from jobmem_analysis.verdict.judge import judge

# From a cold network file system imports take minutes, and look like a buffer that fills.
_LONGEST_SECONDS = 600.0
# Libraries are mapped files, which a buffer is not. Theirs grow by this share of the held growth or more.
_MAPPED_SHARE = 0.2
# Workers that lasted for this share of the run did the work, and what follows them is its winding up.
_WORKING_SHARE = 0.75


def without_startup(held: Growth, track: Track) -> Growth:
    """The same judgement, less a first episode in which the job was still loading its code or its data."""
    if not held.episodes or not _is_startup(held.episodes[0], track):
        return held
    later = held.episodes[1:]
    return held.without_leak(later) if held.verdict == "levelled-off" else replace(held, episodes=later)


def without_shutdown(held: Growth, track: Track) -> Growth:
    """Memory that went only because the workers holding it exited for good was not released."""
    frame, seconds = track.processes, values(track.job, "time_s")
    end = frame.loc[frame["role"] == "worker", "time_s"].max()
    if held.verdict == "leak" or not _WORKING_SHARE * held.end_seconds <= end < held.end_seconds:
        return held
    amounts, working = values(track.job, "held_bytes"), seconds <= end
    growth = judge(seconds[working], amounts[working], floor=values(track.job, "held_min_bytes")[working])
    freed = (growth.level or 0) - amounts[~working][0]
    return growth if growth.verdict == "leak" and freed > (growth.amount or 0) / 2 else held


def _is_startup(episode: Episode, track: Track) -> bool:
    if episode.released or episode.end_seconds > _LONGEST_SECONDS:
        return False
    frame = track.processes
    quarter = (episode.end_seconds - episode.start_seconds) / 4
    if frame.loc[frame["role"] == "worker", "time_s"].min() >= episode.end_seconds - quarter:
        return True  # The work had not begun, as there were no workers yet.
    # Every program maps its libraries in its first moments, so those are left out.
    start = episode.start_seconds + quarter
    main = frame[(frame["role"] == "main") & frame["time_s"].between(start, episode.end_seconds)]
    mapped = values(main.groupby("time_s")[["file_bytes"]].sum(), "file_bytes")
    return len(mapped) > 1 and bool(np.ptp(mapped) >= _MAPPED_SHARE * episode.amount)
