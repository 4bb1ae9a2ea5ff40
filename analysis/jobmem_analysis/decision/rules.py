"""The table that gives a series its verdict. A rule's name is public, as the report's `rule`."""

from collections.abc import Callable
from typing import NamedTuple

from jobmem_analysis.decision.causes import explain
from jobmem_analysis.evidence import single_call, steady_rises
from jobmem_analysis.evidence.census import grew_in_heap, grew_in_malloc, grew_outside_allocators
from jobmem_analysis.evidence.context import library_imports_end
from jobmem_analysis.evidence.curve import Curve
from jobmem_analysis.evidence.garbage import garbage_rise
from jobmem_analysis.evidence.jvm import Jvm, main_jvm
from jobmem_analysis.evidence.measures import measured
from jobmem_analysis.evidence.processes import attribute
from jobmem_analysis.evidence.reserves import filling_reserves
from jobmem_analysis.evidence.slopes import growing_kinds
from jobmem_analysis.evidence.worker_need import workers_catch_up, workers_were_starting
from jobmem_analysis.model.diagnosis import Explanation
from jobmem_analysis.model.growth import Growth, SeenIn, Verdict, growth_window
from jobmem_analysis.series import thresholds as limits
from jobmem_analysis.series.rises import Rise
from jobmem_exporter.base.text import counted
from jobmem_exporter.base.units import duration, size

# A jump does not excuse an earlier growth of this share of the level that it started from.
_GROWN_BEFORE_JUMP_SHARE = 0.1
# Copies made by forks are a leak from this share of the job's memory on.
_COPIED_SHARE = 0.1
# This many like steps into the limit may be a leak, and are no jump.
_LEAST_STEPS = 3


class Ruling(NamedTuple):
    """Why a rule holds, and the rise that it is about."""

    reason: str
    rise: Rise | None = None


class Rule(NamedTuple):
    """A verdict, the test that shows it, and the mechanism if the same evidence shows that too."""

    name: str
    verdict: Verdict
    test: Callable[[Curve], Ruling | None]
    mechanism: str | None = None
    seen_in: SeenIn = "curve"


def _too_little(seen: Curve) -> Ruling | None:
    count, span = len(seen.window.seconds), seen.window.span
    if seen.window.can_be_judged:
        return None
    if not count:
        return Ruling("There are no samples to judge.")
    span = span if count > 1 else seen.context.seconds
    if span >= limits.LEAST_SECONDS:
        return Ruling(
            f"It has only {counted(count, 'sample')} in {duration(span)}, and a verdict on growth needs"
            f" {limits.LEAST_SAMPLES}."
        )
    if seen.context.killed:
        return Ruling("It died too soon for a curve to show a leak.")
    if seen.context.completed:
        return Ruling("It was too short to tell growth from start-up.")
    return Ruling(
        f"It was watched for only {duration(span)}, too short to tell growth from start-up."
        " Run it for 30 s or more."
    )


def _refused(seen: Curve) -> Ruling | None:
    asked = seen.context.refusal.size_bytes if seen.context.refusal else None
    if asked and asked > seen.window.values[-1:].max(initial=0) / 2:
        return Ruling("One request was too large, whatever it held already.")
    return None


def _one_call(seen: Curve) -> Ruling | None:
    jump, job, end = seen.jump, seen.context, seen.window.wall_seconds[-1]
    reason = "All the growth came while one line ran, which is in no loop of yours."
    if not jump:
        return None if seen.call_start is None else Ruling(reason, seen.rise)
    if single_call.undelayed_seconds(job, jump.start_seconds, end) < limits.RISE_SECONDS:
        return None
    amount = float(seen.window.values[-1]) - jump.from_bytes
    return (
        Ruling(reason) if single_call.in_one_call(job, jump.start_seconds, end, amount, brief=True) else None
    )


def _jump(seen: Curve) -> Ruling | None:
    if not seen.jump or seen.steps_to_kill >= _LEAST_STEPS:
        return None
    grown = seen.rise.amount if seen.rise and seen.is_lasting and not seen.is_delayed_jump else 0.0
    if grown > _GROWN_BEFORE_JUMP_SHARE * seen.jump.from_bytes:
        return None  # The jump ended it, but does not excuse the growth before.
    return Ruling("One sudden need took it to the limit, not a gradual growth.")


def _workers_need(seen: Curve) -> Ruling | None:
    rise, job = seen.rise, seen.context
    if not (rise and job.killed and job.track and job.resource in ("memory", "anon")):
        return None
    span = rise.onset_seconds, float(seen.window.wall_seconds[-1])
    if workers_catch_up(job.track, *span):
        return Ruling("Its largest workers had stopped growing, and the others were catching up with them.")
    cause = _cause_of_rise(seen) if workers_were_starting(job.track, *span) else None
    if cause and not cause.holders and cause.mechanism in (None, "copy-on-write"):
        return Ruling("It rose as more workers than cores began, and no object was seen to keep growing.")
    return None


def _imports(seen: Curve) -> Ruling | None:
    window, rise = seen.window, seen.rise
    end_seconds = library_imports_end(seen.context.inspection)
    if not rise or end_seconds <= window.wall(rise.onset_seconds):
        return None
    later = window.values[window.wall_seconds >= end_seconds]
    if len(later) and later[-1] - later[0] > rise.amount / 2:
        return None
    return Ruling("Most of its rise came while it imported libraries, which is start-up.")


def _heap_limit(seen: Curve) -> Ruling | None:
    job = seen.context
    jvm = _jvm(seen) if job.killed and not job.refusal else None
    if not jvm or not jvm.heap_exceeds_room or (job.heap and job.heap.state == "rising"):
        return None
    if grew_in_malloc(job.inspection, jvm.pid) or jvm.outgrew_heap:
        return None
    return Ruling(
        f"The JVM may take {size(jvm.most_heap_bytes)} for its heap, which leaves too little of the limit for"
        " the rest of it. A heap grows towards -Xmx whether or not it needs to."
    )


def _heap_unjudged(seen: Curve) -> Ruling | None:
    jvm = _jvm(seen)
    if not jvm or not jvm.concurrent_collector:
        return None
    if seen.rise and (grew_in_malloc(seen.context.inspection, jvm.pid) or jvm.outgrew_heap):
        return None
    return Ruling(
        f"The JVM's heap was not judged: under {jvm.concurrent_collector}, neither its counters nor its size"
        " tell what is alive."
    )


def _jvm(seen: Curve) -> Jvm | None:
    """Returns the job's JVM, if the curve is of memory. ZGC's heap is shared memory."""
    if seen.context.resource not in ("memory", "shmem", "anon"):
        return None
    return main_jvm(seen.context.track, float(seen.window.wall_seconds.max(initial=0.0)))


def _heap_rises(seen: Curve) -> Ruling | None:
    rise = steady_rises.heap_rise(seen)
    return Ruling("The heap's collections left more alive each time.", rise) if rise else None


def _heap_level(seen: Curve) -> Ruling | None:
    heap = seen.context.heap
    if not heap or heap.state != "level" or seen.context.killed:
        return None
    if seen.rise and not grew_in_heap(seen.context.inspection, heap, float(seen.window.values[-1])):
        return None
    return Ruling("What the collections leave alive is level, however large the heap has become.")


def _bounded(seen: Curve) -> Ruling | None:
    rise = seen.rise
    if rise and steady_rises.is_bounded(seen, rise):
        return Ruling("The growth is in an object that has a bound.", rise)
    return None


def _reserved(seen: Curve) -> Ruling | None:
    if not seen.rise or not seen.is_lasting or seen.context.resource not in ("anon", "memory"):
        return None
    growth = measured(Growth("leak", float(seen.window.wall_seconds[-1])), seen, seen.rise)
    found = filling_reserves(seen.context.track, *growth_window(growth))
    return Ruling("The growth fills memory that was reserved at once.", seen.rise) if found else None


def _each_epoch(seen: Curve) -> Ruling | None:
    rise = steady_rises.epoch_rise(seen)
    if not rise or steady_rises.is_bounded(seen, rise):
        return None
    return Ruling("What it held kept rising from one marked epoch to the next.", rise)


def _holder_rises(seen: Curve) -> Ruling | None:
    rise = steady_rises.holder_rise(seen)
    return Ruling("An object kept growing, and no bound on it was seen.", rise) if rise else None


def _lasting_rise(seen: Curve) -> Ruling | None:
    rise = seen.rise
    if not rise or not seen.is_lasting:
        return None
    if seen.context.killed:  # Then only a warm-up is given the benefit of the doubt.
        excused = rise.fading and seen.began_at_start(rise)
    else:
        excused = rise.fading or seen.is_settling or seen.has_precedent or seen.has_level_troughs_or_peaks
    return None if excused else Ruling("It grew up to the end, with no sign of a bound.", rise)


def _garbage(seen: Curve) -> Ruling | None:
    rise = garbage_rise(seen)
    return Ruling("Objects in cycles pile up between the collector's runs.", rise) if rise else None


def _killed(seen: Curve) -> Ruling | None:
    if not seen.context.killed:
        return None
    if seen.steps_to_kill >= _LEAST_STEPS:
        return Ruling(
            f"It rose to the limit in {seen.steps_to_kill} like steps. They may be phases of the work, or a"
            " leak at each epoch; a run with more memory would show whether they go on."
        )
    if seen.rise:
        return Ruling("It rose into the limit, but too briefly or unevenly to call a leak.", seen.rise)
    return Ruling("No lasting growth came before it ran out.")


def _only_swings(seen: Curve) -> Ruling | None:
    if not seen.has_level_troughs_or_peaks:
        return None
    return Ruling("Only the swings changed: its troughs or its peaks stayed level.")


def _still_rising(seen: Curve) -> Ruling | None:
    rise, job = seen.rise, seen.context
    brief = _in_doubt(seen, "It was rising at the end, but too briefly or unevenly to call.", "settle it")
    if rise and not seen.is_settling:
        fit = seen.floor.fit
        if rise.fading and fit[-1] - fit[-len(fit) // limits.RISE_POINTS] >= seen.least_growth / 2:
            doubt = "It was still growing at the end, but ever more slowly."
            return Ruling(_in_doubt(seen, doubt, "show whether it stops"), rise)
        if seen.has_precedent and seen.is_lasting and not seen.floor.tooth_height:
            doubt = "It was growing at the end, but gave a like rise back once before."
            return Ruling(_in_doubt(seen, doubt, "show whether that recurs"), rise)
        step_seconds = min(limits.STEP_SHARE * seen.window.span, limits.LASTING_SECONDS[1 + job.completed])
        if not (rise.fading or seen.has_precedent) and (job.running or rise.seconds > step_seconds):
            return Ruling(brief, rise)
    return Ruling(brief, rise) if len(seen.ended_episodes) < len(seen.episodes) else None


def _given_back(seen: Curve) -> Ruling | None:
    # Freed memory that has killed the job, or still may, is as bad as any leak.
    if seen.context.killed or seen.context.running or not grew_outside_allocators(seen.context.inspection):
        return None
    cause = _cause_of_rise(seen) if _lasting_rise(seen) else None
    if not cause or cause.mechanism != "allocator-retention":
        return None
    reason = "This looks like freed memory that is kept, not a leak."
    return Ruling(_in_doubt(seen, reason, "show where it stops"), seen.rise)


def _copying(seen: Curve) -> Ruling | None:
    large = seen.rise and seen.rise.amount > _COPIED_SHARE * seen.rise.level
    cause = _cause_of_rise(seen) if large and _still_rising(seen) else None
    if not cause or cause.mechanism != "copy-on-write" or not cause.holders:
        return None
    return Ruling("Copying slows as it goes, but ends only when each worker has its own copy.", seen.rise)


def _cause_of_rise(seen: Curve) -> Explanation | None:
    """Returns what would explain a rise of held memory as a leak, if it is all in one kind of memory."""
    track = seen.context.track
    if not track or not track.inspection or seen.context.resource != "memory":
        return None
    growth = measured(Growth("leak", float(seen.window.wall_seconds[-1])), seen, seen.rise)
    kind, *others = growing_kinds(track, growth)
    return None if others else explain(track, kind, growth, attribute(track, kind, growth)[0])


def _stopped(seen: Curve) -> Ruling | None:
    return Ruling("It grew, and then stopped or gave the memory back.") if seen.ended_episodes else None


def _level(seen: Curve) -> Ruling | None:
    half = seen.window.span / 2
    if (seen.recent_slope.rate - limits.ERRORS * seen.recent_slope.error) * half < seen.least_growth:
        return Ruling("Apart from changes of phase, its second half shows no growth that matters.")
    return None


def _unexplained(seen: Curve) -> Ruling:
    return Ruling(_in_doubt(seen, "It rose in its second half, but too unevenly to call.", "settle it"))


def _in_doubt(seen: Curve, reason: str, remedy: str) -> str:
    """Adds what a longer run would do, unless the job completed and so has no more to run."""
    return reason if seen.context.completed else f"{reason} A longer run would {remedy}."


RULES = (
    Rule("refused", "inconclusive", _refused, "spike"),
    Rule("heap-limit", "inconclusive", _heap_limit, "heap-limit"),
    Rule("too-little", "inconclusive", _too_little),
    Rule("imports", "inconclusive", _imports),
    Rule("one-call", "inconclusive", _one_call, "one-call"),
    Rule("jump", "inconclusive", _jump, "spike"),
    Rule("workers-need", "inconclusive", _workers_need, "spike"),
    Rule("heap-unjudged", "inconclusive", _heap_unjudged),
    Rule("heap-rises", "leak", _heap_rises, "jvm-heap", "managed-heap"),
    Rule("heap-level", "stable", _heap_level),
    Rule("bounded", "levelled-off", _bounded, "bounded-buffer"),
    Rule("reserved", "levelled-off", _reserved, "reserved-buffer"),
    Rule("given-back", "inconclusive", _given_back, "allocator-retention"),
    Rule("lasting-rise", "leak", _lasting_rise),
    Rule("each-epoch", "leak", _each_epoch, seen_in="epochs"),
    Rule("holder-rises", "leak", _holder_rises, seen_in="holder"),
    Rule("garbage", "inconclusive", _garbage, "uncollected-cycles"),
    Rule("killed", "inconclusive", _killed),
    Rule("teeth-only", "stable", _only_swings),
    Rule("copying", "leak", _copying, seen_in="forks"),
    Rule("still-rising", "inconclusive", _still_rising),
    Rule("stopped", "levelled-off", _stopped),
    Rule("level", "stable", _level),
)
UNEXPLAINED = Rule("unexplained", "inconclusive", _unexplained)
