"""The rules, in order. The first that holds gives the verdict, and says why."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jobmem_analysis.model.growth import Verdict
from jobmem_analysis.verdict import inside
from jobmem_analysis.verdict import thresholds as limits
from jobmem_analysis.verdict.evidence import Evidence
from jobmem_analysis.verdict.rises import Rise
from jobmem_exporter.base.text import counted
from jobmem_exporter.base.units import duration


class Ruling(NamedTuple):
    reason: str
    rise: Rise | None = None
    """The growth that it is about."""


class Rule(NamedTuple):
    name: str
    verdict: Verdict
    test: Callable[[Evidence], Ruling | None]
    mechanism: str | None = None


def _too_little(seen: Evidence) -> Ruling | None:
    count, span = len(seen.window.seconds), seen.window.span
    if seen.window.can_be_judged:
        return None
    if not count:
        return Ruling("There are no samples to judge.")
    if span >= limits.LEAST_SECONDS:
        return Ruling(
            f"It has only {counted(count, 'sample')} in {duration(span)}, and a verdict needs"
            f" {limits.LEAST_SAMPLES}. Sample more often, or run it for longer."
        )
    if seen.clues.killed:
        return Ruling("It was killed too soon for a curve to show a leak.")
    return Ruling(
        f"It was watched for only {duration(span)}, too short to tell growth from start-up."
        " Run it for 30 s or more."
    )


def _refused(seen: Evidence) -> Ruling | None:
    asked = seen.clues.refusal.size_bytes if seen.clues.refusal else None
    if asked and asked > seen.window.values[-1:].max(initial=0) / 2:
        return Ruling("One request was too large, whatever it held already.")
    return None


def _one_call(seen: Evidence) -> Ruling | None:
    rise, jump, wall = seen.rise, seen.jump, seen.window.wall
    if jump and jump.seconds >= limits.RISE_SECONDS:
        start, rise = jump.start_seconds, None
    elif rise and not rise.fading and not seen.clues.running:
        start = wall(rise.onset_seconds)
    else:
        return None
    if inside.in_one_call(seen.clues, start, seen.window.wall_seconds[-1], brief=rise is None):
        return Ruling("All the growth came inside one call, so it is what that call needs.", rise)
    return None


def _jump(seen: Evidence) -> Ruling | None:
    jump, top = seen.jump, max(seen.clues.limit or 0, seen.window.values.max())
    grown = seen.rise.amount if seen.rise and seen.is_lasting else 0
    if jump and top - jump.from_bytes > grown and not _steps(seen):
        return Ruling("One sudden need took it to the limit, not a gradual growth.")
    return None


def _heap_rises(seen: Evidence) -> Ruling | None:
    heap = seen.clues.heap
    if not heap or heap.state != "rising":
        return None
    seconds = np.array(
        [seen.window.clock(heap.since_s), seen.window.clock(heap.since_s) + heap.until_s - heap.since_s]
    )
    rise = Rise.through(seconds, np.array([heap.first_bytes, heap.last_bytes]))
    return Ruling("The JVM's collections left more alive each time.", rise)


def _heap_level(seen: Evidence) -> Ruling | None:
    heap = seen.clues.heap
    if not heap or heap.state != "level" or seen.clues.killed:
        return None
    if seen.rise and not inside.grew_in_heap(seen.clues, float(seen.window.values[-1])):
        return None
    return Ruling("What the JVM's collections leave alive is level, whatever heap it has taken.")


def _bounded(seen: Evidence) -> Ruling | None:
    rise = seen.rise
    if rise and inside.bounded_rate(seen.window, seen.clues, rise) > rise.rate / limits.ALIKE:
        return Ruling("The growth is in an object that has a bound.", rise)
    return None


def _each_epoch(seen: Evidence) -> Ruling | None:
    rise = inside.epoch_rise(seen.window, seen.clues, seen.scale)
    if not rise or inside.bounded_rate(seen.window, seen.clues, rise) > rise.rate / limits.ALIKE:
        return None
    return Ruling("Each marked epoch held more than the one before.", rise)


def _holder_rises(seen: Evidence) -> Ruling | None:
    rise = inside.holder_rise(seen.window, seen.clues, seen.scale)
    return Ruling("An object with no bound was larger at every reading.", rise) if rise else None


def _is_growing(seen: Evidence) -> bool:
    """Whether the curve's own rise is a leak: it lasts, is new, and lifts the troughs and the peaks alike."""
    if not seen.rise or not seen.is_lasting:
        return False
    if seen.clues.killed:
        return not seen.rise.fading or seen.rise.onset_seconds > seen.started_seconds
    return not (seen.rise.fading or _is_settling(seen) or seen.was_given_back_before or _is_only_teeth(seen))


def _is_settling(seen: Evidence) -> bool:
    rise = seen.rise
    return rise is not None and any(
        not each.released
        and 0 <= rise.end_seconds - each.end_seconds < limits.SETTLING_SECONDS
        and rise.amount < limits.SETTLING_SHARE * each.amount
        for each in seen.ended_episodes
    )


def _is_only_teeth(seen: Evidence) -> bool:
    return seen.stays_level(np.minimum) or seen.stays_level(np.maximum)


def _lasting_rise(seen: Evidence) -> Ruling | None:
    return Ruling("It grew up to the end, with no sign of a bound.", seen.rise) if _is_growing(seen) else None


def _steps(seen: Evidence) -> Ruling | None:
    """Too few for a habit, but a kill cut them short."""
    if not seen.clues.killed or _is_growing(seen):
        return None
    grid, fit = seen.floor.grid, seen.floor.fit
    top = max(seen.clues.limit or 0, fit[-1])
    steps = np.diff(np.append(fit[grid >= seen.started_seconds], top))
    steps = np.add.reduceat(
        steps, np.flatnonzero(np.diff(steps > seen.enough, prepend=~(steps[:1] > seen.enough)))
    )
    alike = np.count_nonzero(steps > max(steps.max() / 2, limits.NOTABLE_SHARE * top / 2))
    if alike < limits.TEETH or steps.min() < -steps.max() / 2:
        return None
    return Ruling(
        f"It rose to the limit in {alike} like steps. They may be phases of the work, or a leak at each"
        " epoch; a run with more memory would show whether they go on."
    )


def _killed(seen: Evidence) -> Ruling | None:
    if not seen.clues.killed:
        return None
    if seen.rise:
        return Ruling("It rose into the limit, but too briefly or unevenly to call a leak.", seen.rise)
    return Ruling("No lasting growth came before it ran out.")


def _teeth_only(seen: Evidence) -> Ruling | None:
    return (
        Ruling("Only the swings changed: its troughs or its peaks stayed level.")
        if _is_only_teeth(seen)
        else None
    )


def _fading(seen: Evidence) -> Ruling | None:
    rise, fit = seen.rise, seen.floor.fit
    if not rise or not rise.fading or _is_settling(seen) or fit[-1] - fit[-len(fit) // 5] < seen.enough / 2:
        return None
    return Ruling(
        "It is still growing, but ever more slowly. A run twice as long would show whether it stops.", rise
    )


def _repeated(seen: Evidence) -> Ruling | None:
    if not seen.was_given_back_before or not seen.is_lasting or seen.floor.tooth_height:
        return None
    return Ruling(
        "It is growing, but gave a like rise back once before. A longer run would show whether that recurs.",
        seen.rise,
    )


def _brief_rise(seen: Evidence) -> Ruling | None:
    rise = seen.rise
    long_enough = rise and (seen.clues.running or rise.seconds > limits.STEP_SHARE * seen.window.span)
    rising = (
        long_enough
        and not rise.fading
        and not seen.is_lasting
        and not seen.was_given_back_before
        and not _is_settling(seen)
        if rise
        else False
    )
    if rising or len(seen.ended_episodes) < len(seen.episodes):
        return Ruling(
            "It was rising at the end, but too briefly or unevenly to call. A longer run would settle it.",
            rise,
        )
    return None


def _stopped(seen: Evidence) -> Ruling | None:
    return Ruling("It grew, and then stopped or gave the memory back.") if seen.ended_episodes else None


def _level(seen: Evidence) -> Ruling | None:
    half = seen.window.span / 2
    if (seen.recent.rate - 3 * seen.recent.error) * half < seen.enough:
        return Ruling("Apart from changes of phase, its second half shows no growth that matters.")
    return None


def _unexplained(seen: Evidence) -> Ruling:
    return Ruling("It rose in its second half, but too unevenly to call. A longer run would settle it.")


RULES = (
    Rule("refused", "inconclusive", _refused, "spike"),
    Rule("too-little", "inconclusive", _too_little),
    Rule("one-call", "inconclusive", _one_call, "one-call"),
    Rule("jump", "inconclusive", _jump, "spike"),
    Rule("heap-rises", "leak", _heap_rises, "jvm-heap"),
    Rule("heap-level", "stable", _heap_level),
    Rule("bounded", "levelled-off", _bounded, "bounded-buffer"),
    Rule("lasting-rise", "leak", _lasting_rise),
    Rule("each-epoch", "leak", _each_epoch),
    Rule("holder-rises", "leak", _holder_rises),
    Rule("steps-to-limit", "inconclusive", _steps),
    Rule("killed", "inconclusive", _killed),
    Rule("teeth-only", "stable", _teeth_only),
    Rule("fading", "inconclusive", _fading),
    Rule("repeated", "inconclusive", _repeated),
    Rule("brief-rise", "inconclusive", _brief_rise),
    Rule("stopped", "levelled-off", _stopped),
    Rule("level", "stable", _level),
)
UNEXPLAINED = Rule("unexplained", "inconclusive", _unexplained)
