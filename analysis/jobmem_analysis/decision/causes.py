"""The table that says why one resource grew. Each row needs evidence of its own."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from jobmem_analysis.evidence.compilation import compiling_call
from jobmem_analysis.evidence.gpu import level_tensor_bytes
from jobmem_analysis.evidence.growth import GrowthEvidence
from jobmem_analysis.evidence.holders.calls import with_call
from jobmem_analysis.evidence.kept import kept_blocks
from jobmem_analysis.evidence.r_heap import allocates_in_r
from jobmem_analysis.evidence.releases import release_of
from jobmem_analysis.model.diagnosis import Explanation, Group, Holder, Resource
from jobmem_analysis.model.growth import Growth
from jobmem_analysis.model.inspection.holders import Site
from jobmem_analysis.model.run import Track

# Such an object points at an array's data for whoever keeps the array, so it shows no cache.
_ARRAY_CLASSES = re.compile(r"(?:StorageImpl|TensorImpl|Buffer)$")
_MOST_SHARE = 0.75


class Cause(NamedTuple):
    """A mechanism, the test that shows it, and what the report is given to tell of it."""

    mechanism: str | None
    test: Callable[[GrowthEvidence], object]
    details: Callable[[GrowthEvidence], Explanation]


def _holders(seen: GrowthEvidence) -> Explanation:
    return Explanation(_named(seen))


def _emptied_holders(seen: GrowthEvidence) -> Explanation:
    return Explanation(_named(seen), contents=seen.retained)


def _new_memory(seen: GrowthEvidence) -> Explanation:
    new, holders = seen.new_memory, _named(seen)
    return Explanation(
        holders, contents=new.contents, managed_heap=new.heap, gap=None if holders else seen.gap
    )


def _free_space(seen: GrowthEvidence) -> Explanation:
    return replace(_new_memory(seen), pinning=seen.pinning)


def _weighed_garbage(seen: GrowthEvidence) -> Explanation:
    return Explanation(garbage=seen.garbage)


def _gpu_pool(seen: GrowthEvidence) -> Explanation:
    return Explanation(level_tensor_bytes=level_tensor_bytes(seen.grower))


def _named(seen: GrowthEvidence) -> tuple[Holder, ...]:
    """Returns the holders that the strongest kind of evidence names."""
    return seen.holders or (seen.inherited if _copies(seen) else seen.nested or seen.handles)


def _copies(seen: GrowthEvidence) -> bool:
    return bool(seen.group and seen.group.copy_on_write)


def _was_emptied(seen: GrowthEvidence) -> bool:
    return bool(seen.retained and (named := _named(seen)) and all(each.released for each in named))


def _is_fragmented(seen: GrowthEvidence) -> bool:
    """Whether free space keeps growing. An allocator's counters show only that; a census needs a leak."""
    return seen.new_memory.kind == "free" and (seen.growth.verdict == "leak" or not seen.new_memory.contents)


def _is_open_handle(seen: GrowthEvidence) -> bool:
    """Whether the blocks are still pointed at, and come from a call that has a matching release."""
    contents, kept = seen.new_memory.contents, kept_blocks(seen)
    return bool(
        contents and contents.fate and contents.fate.keeper == "native" and kept and release_of(kept[0])
    )


def _is_kept_by_library(seen: GrowthEvidence) -> bool:
    kind, contents = seen.new_memory.kind, seen.new_memory.contents
    fate = contents.fate if contents and kind == "native" else None
    return bool(fate and fate.package and not any(map(_ARRAY_CLASSES.search, fate.classes)))


def _recompiles(seen: GrowthEvidence) -> bool:
    """Whether a compiler took the memory, and it is not that the user keeps some container of their own."""
    own = any(each.history and each.history.origin == "user" for each in seen.holders[:1])
    return not own and seen.resource in ("anon", "memory") and bool(_compiling_sites(seen))


def _compilers_holder(seen: GrowthEvidence) -> Explanation:
    """Names a holder only if it is most of the growth. A compiler's small caches grow along with any."""
    most = (each for each in seen.holders if (each.share or 0) > _MOST_SHARE and not each.bound_bytes)
    return Explanation(tuple(most))


def _compiling_sites(seen: GrowthEvidence) -> tuple[Site, ...]:
    """Returns the call that compiles, and after it the lines that make a new function to compile."""
    call = compiling_call(seen.inspection, seen.pids, seen.growth)
    makers = seen.suspect.looks.search.compilations if seen.suspect else ()
    return (call, *makers) if call else ()


CAUSES = (
    Cause("recompilation", _recompiles, _compilers_holder),
    Cause("reserved-buffer", lambda e: e.reserves, lambda e: Explanation(_named(e), contents=e.reserves)),
    Cause("allocator-retention", _was_emptied, _emptied_holders),
    Cause("autograd-graph", lambda e: e.holders and e.holders[0].evidence == "graph", _holders),
    Cause("bounded-buffer", lambda e: e.holders and all(each.bound_bytes for each in e.holders), _holders),
    Cause("container", lambda e: e.holders, _holders),
    Cause("copy-on-write", _copies, _holders),
    Cause("gc-disabled", lambda e: e.garbage and e.garbage.collector_off, _weighed_garbage),
    Cause("uncollected-cycles", lambda e: e.garbage, _weighed_garbage),
    Cause("container", lambda e: e.nested or e.handles, _new_memory),
    Cause("fragmentation", lambda e: level_tensor_bytes(e.grower), _gpu_pool),
    Cause("julia-heap", lambda e: e.new_memory.kind == "julia-heap", _new_memory),
    Cause("jvm-heap", lambda e: e.new_memory.kind == "managed-heap", _new_memory),
    Cause(
        "gc-disabled", lambda e: e.new_memory.kind == "garbage" and e.new_memory.collector_off, _new_memory
    ),
    Cause("uncollected-cycles", lambda e: e.new_memory.kind == "garbage", _new_memory),
    Cause("uncollectable-cycles", lambda e: e.new_memory.kind == "hidden-cycle", _new_memory),
    Cause("lost-references", lambda e: e.new_memory.kind == "lost-objects", _new_memory),
    Cause("fragmentation", _is_fragmented, _free_space),
    Cause("allocator-retention", lambda e: e.new_memory.kind in ("free", "retained"), _new_memory),
    Cause("autograd-graph", lambda e: (c := e.new_memory.contents) and c.in_autograd_graphs, _new_memory),
    Cause("unclosed-handle", _is_open_handle, _new_memory),
    Cause("library-cache", _is_kept_by_library, _new_memory),
    Cause("native", lambda e: e.new_memory.kind == "native", _new_memory),
    Cause(None, lambda _: True, _new_memory),
)


def explain(
    track: Track, resource: Resource, growth: Growth, groups: tuple[Group, ...]
) -> Explanation | None:
    """Returns the first cause that holds; `None` if nothing grew, or nothing looked inside the job."""
    if track.inspection is None or resource == "kernel" or (growth.rate_per_second or 0) <= 0:
        return None
    seen = GrowthEvidence(track, track.inspection, resource, growth, groups)
    cause = next(cause for cause in CAUSES if cause.test(seen))
    # That a runtime's own allocator keeps its heap's blocks says nothing.
    found = replace(cause.details(seen), kept=() if cause.mechanism == "julia-heap" else kept_blocks(seen))
    if cause.mechanism == "native":  # Beside a native leak, R's objects only wait for its collector.
        found = replace(found, kept=tuple(k for k in found.kept if not any(map(allocates_in_r, k.frames))))
    holders = tuple(with_call(holder, track.inspection, growth) for holder in found.holders)
    return replace(found, holders=holders, mechanism=cause.mechanism, sites=_sites(seen, cause))


def _sites(seen: GrowthEvidence, cause: Cause) -> tuple[Site, ...]:
    """Returns the lines that start the children or threads that pile up, or that switch the collector off."""
    if cause.mechanism == "recompilation":
        return _compiling_sites(seen)
    for search in seen.inspection.searches:
        stops = search.collector_stops if cause.mechanism == "gc-disabled" else ()
        threads = search.thread_starts if seen.resource == "threads" else stops
        if sites := search.process_starts if seen.gains_processes else threads:
            return sites
    return ()
