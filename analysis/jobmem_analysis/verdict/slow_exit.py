"""When a job stopped working and began to exit. On a busy machine that takes long enough to hide a leak.

An interpreter's exit mirrors its imports: it needs little CPU time, and it never waits. Work that goes on
over a real plateau either waits, as it did before, or uses more CPU time than an exit does.
"""

import numpy as np

from jobmem_analysis.changepoints.fit import median
from jobmem_analysis.model.columns import Floats, values
from jobmem_analysis.model.run import Task, Track
from jobmem_exporter.base.units import MIB

# Python takes about a second of CPU time to put torch away, and less for smaller libraries.
_MAPPED_BYTES_PER_CPU_SECOND = 64 * MIB
_MOST_CPU_SECONDS = 1.5
# However little it cost, a longer end is a phase of the job.
_MOST_SHARE = 0.3
# The libraries are loaded once this share of their usual size is mapped.
_LOADED_SHARE = 0.9
# The work's use of the CPU is taken from this share of the run, just before any exit could have begun.
_RECENT_SHARE = 0.2
# Work that waits uses this many times less of the CPU than imports or an exit do.
_WAITING_FACTOR = 1.5
# The machine may have become this many times busier since the imports.
_LOAD_FACTOR = 10
# If it has not, an exit takes no more than this many times as long as loading the libraries.
_MOST_LOADINGS = 2
# With this much of a core, an exit is over too soon to pass for a plateau.
_UNHINDERED_CORES = 0.7
# A fall by this share is the job's data being freed.
_FREED_SHARE = 0.1


def exit_seconds(task: Task, track: Track) -> float | None:
    """When the exit began, if the job ended by itself and was slow about it."""
    if task.ending not in ("completed", "failed"):
        return None
    rows = np.array([values(track.job, name) for name in ("time_s", "cpu_seconds", "held_bytes")])
    seconds, cpu, held = rows[:, np.isfinite(rows).all(axis=0)]
    loaded, mapped_bytes = _libraries(track)
    if not len(seconds) or not seconds[0] < loaded < seconds[-1] / 2:
        return None

    def cores(start: float, end: float) -> float:
        return float(np.ptp(np.interp([start, end], seconds, cpu)) / (end - start))

    end, most_cpu = seconds[-1], min(_MOST_CPU_SECONDS, mapped_bytes / _MAPPED_BYTES_PER_CPU_SECOND)
    row = int(np.argmax((seconds >= (1 - _MOST_SHARE) * end) & (cpu >= cpu[-1] - most_cpu)))
    loading, working = cores(seconds[0], loaded), cores(seconds[row] - _RECENT_SHARE * end, seconds[row])
    if _WAITING_FACTOR * working < loading:
        busy = max(_WAITING_FACTOR * working, loading / _LOAD_FACTOR)
        row += int(np.argmin((cpu - busy * seconds)[row:]))  # From here on it stayed busier than that.
    else:  # The work got as much of the CPU as the imports did, so the CPU shows no change.
        row = max(row, int(seconds.searchsorted(end - _MOST_LOADINGS * loaded)))
        row += _before_freeing(held[row:])
    start = float(seconds[row])
    return start if start < end and cores(start, end) < _UNHINDERED_CORES else None


def _libraries(track: Track) -> tuple[float, float]:
    """When the main process had loaded them, and their size. Zeros if that is unknown."""
    frame = track.processes
    main = frame[(frame["role"] == "main") & frame["file_bytes"].notna()]
    if not len(main):
        return 0.0, 0.0
    mapped = values(main, "file_bytes")
    usual = median(mapped)
    return float(values(main, "time_s")[np.argmax(mapped >= _LOADED_SHARE * usual)]), usual


def _before_freeing(held: Floats) -> int:
    """The last row before a fall that the job outlived, or else the middle one, so as to err least."""
    freed = held[:-1] < (1 - _FREED_SHARE) * np.maximum.accumulate(held[:-1])
    return int(freed.argmax()) - 1 if freed.any() else len(held) // 2
