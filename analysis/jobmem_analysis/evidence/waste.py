"""Whether a job keeps memory that it can never use, or only what its work is making."""

import re
from collections import Counter
from itertools import pairwise, takewhile

from jobmem_analysis.model.diagnosis import Finding, Holder
from jobmem_analysis.model.growth import growth_window
from jobmem_analysis.model.inspection import Inspection
from jobmem_analysis.model.inspection.stacks import Frame, StackSample
from jobmem_analysis.series.thresholds import LARGE_BYTES

# Growth is large from this share of the level on, within `LARGE_BYTES`.
_LARGE_SHARE = 0.1
# Whatever these keep, the program cannot use it again.
_LOST = frozenset({"autograd-graph", "gc-disabled", "lost-references", "uncollectable-cycles"})
# Fewer blocks than this may be in the hands of running functions, whose stacks are not searched.
_MANY_BLOCKS, _LOST_SHARE = 20, 0.5
# A job stayed in one call if this share of the readings found it there.
_STAYED_SHARE = 0.9
_LAST_STEP_SHARE = 0.25
# With less of the growth than this, a holder may share its items with the job's own results.
_SOLE_SHARE = 0.9
_SAVING_ITERATORS = ("cycle", "_tee")
EXCEPTIONS = r"\w*(Error|Exception)|traceback"

_Place = tuple[int, tuple[Frame, ...]]


def is_large(grown_bytes: float | None, level_bytes: float | None) -> bool:
    """Whether this much growth, up to this level, would matter to any job."""
    least, always = LARGE_BYTES
    return (grown_bytes or 0.0) >= min(always, max(least, _LARGE_SHARE * (level_bytes or 0.0)))


def lost_blocks(inspection: Inspection, start_s: float, end_s: float) -> bool:
    """Whether the latest searches of new memory in this stretch found many blocks that nothing points at."""
    searched = [c for c in inspection.contents if c.trails and c.time_s > start_s and c.since_s < end_s]
    # How many blocks one search has depends on how often the searches came.
    lost = takewhile(
        lambda census: sum(trail.share for trail in census.trails if trail.keeper == "nothing") > _LOST_SHARE,
        reversed(searched),
    )
    return sum(block.count for census in lost for block in census.blocks) >= _MANY_BLOCKS


def is_wasted(finding: Finding, inspection: Inspection) -> bool:
    """Whether what grew was seen to be lost, or kept where the job does not use it."""
    cause = finding.explanation.mechanism if finding.explanation else None
    holder = finding.holders[0] if finding.holders else None
    history = holder.history if holder else None
    if holder and (holder.bound_bytes or cause == "allocator-retention"):
        return False  # The job bounds it, or emptied it itself.
    if cause in _LOST:
        return True
    if holder and history and history.used_later is False:
        return finding.verdict == "leak" or holder.released  # What is loaded once and stays is no leak.
    if cause == "recompilation":  # Compiling that comes to an end was a warm-up.
        return finding.verdict == "leak"
    contents = finding.explanation.contents if finding.explanation else None
    if cause == "native" and contents and contents.fate and contents.fate.keeper == "nothing":
        return lost_blocks(inspection, *growth_window(finding.growth))
    if not is_large(finding.growth.amount, finding.growth.level):
        return False
    if finding.verdict != "leak":
        return finding.growth.mechanism == "uncollected-cycles"
    if keeps_read_futures(finding, inspection):
        return True
    # No name of the user's leads to a library's own registry, and no running call is about to return it.
    forgotten = history and not history.reachable and not history.call and "()" not in history.path
    return bool(cause == "uncollected-cycles" or forgotten or (holder and _keeps_wholes(holder)))


def _keeps_wholes(holder: Holder) -> bool:
    """Whether each item keeps far more than is used of it, as a view or an exception does."""
    history = holder.history
    is_linked = history and (history.linked_string or re.fullmatch(EXCEPTIONS, history.item_type or ""))
    return holder.views or bool(is_linked) or holder.is_picked_from or holder.is_chain


def keeps_read_futures(finding: Finding, inspection: Inspection) -> bool:
    """Whether only the user's futures hold a growth, while a loop of theirs takes each as it completes."""
    share = sum(
        each.share or 0
        for each in finding.holders
        if (kept := each.history) and kept.origin == "user" and "Future" in (kept.type, kept.item_type)
    )
    calls = (pair for stack in inspection.stacks for pair in pairwise(stack.frames))
    # A comprehension gathers the results, which are then the job's own.
    return share >= _SOLE_SHARE and any(
        caller.origin == "user"
        and not caller.function.endswith("comp>")
        and (called.origin, called.function) == ("standard", "as_completed")
        for caller, called in calls
    )


def is_used_later(finding: Finding) -> bool:
    """Whether the source reads the first holder again."""
    holders = finding.holders[:1]
    histories = (each.history for each in holders if each.history and not _keeps_wholes(each))
    # A backlog is never a result, and nor is what an iterator saves in order to repeat it.
    histories = (each for each in histories if not (each.queue_type or each.type in _SAVING_ITERATORS))
    # A comprehension has no name until it is whole, and is built only to be used.
    return any(
        (h.used_later and not h.is_cache) or any(s.verb == "built" for s in h.sites) for h in histories
    )


def is_only_reduced(finding: Finding) -> bool:
    """Whether the first holder's items are only taken one at a time, so that none need have been kept."""
    uses = (each.history.used_at for each in finding.holders[:1] if each.history)
    return any(use and use.verb == "iterated" for use in uses)


def may_keep_more(finding: Finding) -> bool:
    """Whether the first holder's use leaves its size unexplained.

    Its items are small beside the memory that comes with them, or grow as they are used, or it is read only
    while it is being filled.
    """
    holder = finding.holders[0]
    used_at = holder.history.used_at if holder.history else None
    return (
        holder.evidence == "length" or holder.swells_in_place or bool(used_at and used_at.verb == "consulted")
    )


def is_state(finding: Finding) -> bool:
    """Whether the first holder is inside a user's object that has no way to empty it, such as a model."""
    histories = (each.history for each in finding.holders[:1] if each.history)
    return any(h.origin == "library" and h.owner and h.reachable and not h.release for h in histories)


def is_being_gathered(finding: Finding, inspection: Inspection) -> bool:
    """Whether the growth is in a list that has no name yet, as while `list(generator)` or `Pool.map` runs."""
    if finding.holders:
        history = finding.holders[0].history
        is_maps = history and history.origin == "standard" and history.path.endswith("._value")
        return bool(is_maps) and is_product_of_a_call(finding, inspection)
    if not finding.explanation or finding.explanation.mechanism or finding.explanation.gap != "nothing-grew":
        return False
    trails = [trail for census in inspection.contents for trail in census.trails if trail.keeper == "python"]
    ends = {trail.types[-1] for trail in trails if len(trail.types) > 1}
    return ends == {"list"} and not any(trail.variable for trail in trails)


def is_product_of_a_call(finding: Finding, inspection: Inspection) -> bool:
    """Whether all the growth came under one line of the user's, in no loop, as when a model is fitted."""
    start_s, end_s = growth_window(finding.growth)
    stacks = [each for each in inspection.stacks if each.main_thread and start_s <= each.time_s <= end_s]
    users = [(each.pid, frame.file) for each in stacks for frame in each.frames if frame.origin == "user"]
    # A library starts its helpers with `python -c`, which looks like the user's code.
    callers = {pid for pid, file in users if file != "<string>"} or {pid for pid, _ in users}
    # Workers that run only a library's code work for the process that made the call.
    pids = callers & {process.pid for process in finding.processes} or callers
    places = [(_place_of(each), each) for each in stacks if each.pid in pids and not each.importing]
    readings: Counter[_Place | None] = Counter()
    for where, stack in places:
        readings[where] += stack.readings
    if not (place := max(filter(None, readings), key=readings.__getitem__, default=None)):
        return False
    # A last step that joins or saves what the call returned is no part of it.
    left_s = max(stack.until_s for where, stack in places if where == place)
    until_s = left_s if left_s >= end_s - _LAST_STEP_SHARE * (end_s - start_s) else end_s
    if readings[place] <= _STAYED_SHARE * sum(each.readings for _, each in places if each.time_s <= until_s):
        return False
    # A quick callback of the user's may fill a holder, and hardly ever be seen on the stack.
    histories = [holder.history for holder in finding.holders[:1] if holder.history]
    fills = {site.line for h in histories for site in (*h.put_at, *(h.sites if h.origin == "user" else ()))}
    return fills <= {frame.line for frame in place[1]}


def _place_of(stack: StackSample) -> _Place | None:
    """Returns a stack's process and the user's lines, unless one is in a loop, or runs an event loop."""
    own = tuple(frame for frame in stack.frames if frame.origin == "user")
    once = own and all(frame.in_loop is False for frame in own)
    return (stack.pid, own) if once and not any(f.file.startswith("asyncio/") for f in stack.frames) else None
