"""Kills for memory within a track, which divide it into stretches of work."""

from dataclasses import replace

from jobmem_analysis.model.columns import kill_rows, last, saw_kill, values
from jobmem_analysis.model.growth import Growth
from jobmem_analysis.model.run import Task, Track
from jobmem_analysis.verdict.judge import judge


def judge_held(task: Task, track: Track, exit_at: float | None) -> tuple[Growth, int | None, bool]:
    """The judgement of held memory, the limit it was under, and whether a kill ended what was judged.

    A job's shell may live on after its work was killed, which is no recovery. Or it may go on to work that
    leaks. So the first stretch decides, unless only the longest later one leaks.
    """
    seconds, held, floor, limits = (
        values(track.job, name) for name in ("time_s", "held_bytes", "held_min_bytes", "limit_bytes")
    )
    kills = kill_rows(track) if task.ending in ("oom-kill", "running") else []
    killed = task.ending == "oom-kill" and (saw_kill(track) or not any(map(saw_kill, task.tracks)))
    rows = slice(kills[0] if kills else None)
    limit_bytes = last(limits[rows])
    first = judge(
        seconds[rows],
        held[rows],
        floor=floor[rows],
        killed_at=limit_bytes if killed else None,
        exit_seconds=exit_at,
    )
    if first.verdict != "leak" and kills:
        start, end = max(
            zip(kills, [*kills[1:], len(seconds)], strict=True), key=lambda pair: pair[1] - pair[0]
        )
        rows = slice(start, end)
        later = judge(seconds[rows], held[rows], floor=floor[rows])
        if later.verdict == "leak":
            return replace(later, from_start=False), last(limits[rows]), killed and end < len(seconds)
    return first, limit_bytes, killed
