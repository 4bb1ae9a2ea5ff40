"""The judgement of a node's held memory, which kills divide into stretches of work."""

from dataclasses import replace

from jobmem_analysis.model.columns import kill_rows, last, saw_kill, values
from jobmem_analysis.model.growth import Growth
from jobmem_analysis.model.run import Task, Track
from jobmem_analysis.verdict.clues import Clues
from jobmem_analysis.verdict.judge import judge
from jobmem_analysis.verdict.thresholds import BYTES, RESTING


def was_killed(task: Task, track: Track) -> bool:
    """Where no node's counter shows the kill, any of them may be the one."""
    return task.ending == "oom-kill" and (saw_kill(track) or not any(map(saw_kill, task.tracks)))


def ran_out(task: Task, track: Track, clues: Clues) -> bool:
    """Whether it was killed for memory, was refused some, or failed with its JVM's heap full."""
    heap = clues.heap if task.ending == "failed" and clues.heap and clues.heap.state == "rising" else None
    return (
        was_killed(task, track)
        or clues.refusal is not None
        or bool(heap and heap.most_bytes and heap.last_bytes > (1 - RESTING) * heap.most_bytes)
    )


def judge_held(task: Task, track: Track, clues: Clues) -> tuple[Growth, Clues]:
    """With the clues that held for the stretch that was judged.

    A job's shell may live on after its work was killed, which is no recovery. Or it may go on to work that
    leaks. So the first stretch decides, unless only the longest later one leaks.
    """
    seconds, held, lows, limits = (
        values(track.job, name) for name in ("time_s", "held_bytes", "held_min_bytes", "limit_bytes")
    )
    kills = kill_rows(track) if task.ending in ("oom-kill", "running") else []

    def stretch(rows: slice, killed: bool) -> tuple[Growth, Clues]:
        known = replace(clues, killed=killed, limit=last(limits[rows]))
        return judge(seconds[rows], held[rows], BYTES, known, lows[rows]), known

    # The row that shows the kill still belongs to the work, unless the memory had gone by then.
    end = kills[0] + bool(held[kills[0]] > held[kills[0] - 1]) if kills else None
    first = stretch(slice(end), was_killed(task, track) or clues.refusal is not None)
    if first[0].verdict != "leak" and kills:
        start, end = max(
            zip(kills, [*kills[1:], len(seconds)], strict=True), key=lambda pair: pair[1] - pair[0]
        )
        later, known = stretch(slice(start, end), end < len(seconds))
        if later.verdict == "leak":
            return replace(later, from_start=False), known
    return first
