"""Says what kind of growth it is when no reachable object accounts for it, from the allocators' totals."""

from jobmem_analysis.causes.holders.evidence import LEAST_LOOKS, Evidence
from jobmem_analysis.causes.holders.wording import MEMRAY_ADVICE, description, site_lines
from jobmem_analysis.model.diagnosis import Explanation, Holder
from jobmem_exporter.base.units import count_rate, size, size_rate

# A total explains the growth when it rises this fast beside it.
_EXPLAINS = 0.4
# A typical small Python object.
_BLOCK_BYTES = 80
# A leak with no trace in Python makes no garbage at all; this allows for the odd cycle.
_LEAST_UNCOLLECTED_PER_SECOND = 1.0


def in_heap(evidence: Evidence, bytes_per_second: float) -> Explanation:
    enough = _EXPLAINS * bytes_per_second
    used, free = evidence.total_rate("malloc_used"), evidence.total_rate("malloc_free")
    uncollected = evidence.steady_total_rate("uncollected")
    if uncollected >= _LEAST_UNCOLLECTED_PER_SECOND:
        return Explanation(
            mechanism="gc-disabled",
            lines=(
                f"probably reference cycles: the garbage collector is off, and {count_rate(uncollected)} "
                "objects pile up for it",
                *site_lines(evidence.looks[-1].collector_sites),
            ),
            advice="leave the collector on, or call gc.collect() every so many steps",
        )
    if free is not None and free >= enough and free > (used or 0):
        return Explanation(
            mechanism="fragmentation",
            lines=(
                f"none: the heap is fragmenting, with {size_rate(free)} freed but not reused or returned",
                *_native_objects(evidence, "its small blocks may pin the rest"),
            ),
            advice="preallocate one array for small results, or set MALLOC_MMAP_THRESHOLD_=65536",
            guide="allocator-fragmentation",
        )
    blocks = evidence.total_rate("python_blocks") or 0
    if blocks * _BLOCK_BYTES >= enough or not evidence.looks[-1].covered:
        why = (
            "the probe ran out of time or depth"
            if not evidence.looks[-1].covered
            else "no name leads to them"
        )
        what = (
            f"Python objects pile up at {count_rate(blocks)}" if blocks >= 1 else "it may be Python objects"
        )
        return Explanation(lines=(f"unknown: {what}, but {why}",), advice=MEMRAY_ADVICE)
    if used is not None and used >= enough:
        what = f"native memory, as {size_rate(used)} is taken from malloc and never freed"
    else:
        what = "native memory, or an array made earlier that is still being filled"
    searched = sum(look.libraries_covered for look in evidence.looks) >= LEAST_LOOKS
    unsearched = (
        () if searched else ("it could also be a buffer in a library's globals: not all were searched",)
    )
    return Explanation(
        mechanism="native",
        lines=(
            f"no Python object: {what}",
            *_native_objects(evidence, "they may own memory in C"),
            *unsearched,
        ),
        advice=MEMRAY_ADVICE,
        guide="native-leaks",
    )


def _native_objects(evidence: Evidence, consequence: str) -> tuple[str, ...]:
    """A lead, not a holder: what these objects cost cannot be seen from Python."""
    place = max(evidence.places, key=lambda place: evidence.rate(place, "native"), default=None)
    if place is None or not (rate := evidence.rate(place, "native")):
        return ()
    pace = count_rate(evidence.rate(place, "items") or rate)
    return f"{place.path}, {description(place)}, gains {pace}; {consequence}", *site_lines(place.sites)


def copy_on_write(evidence: Evidence, bytes_per_second: float) -> Explanation:
    copied_bytes = bytes_per_second * (evidence.looks[-1].time_s - evidence.looks[0].time_s)
    large = [each for each in evidence.looks[-1].largest if each.size_bytes >= copied_bytes * _EXPLAINS][:1]
    lines = [
        f"probably {each.place.path}, {description(each.place)} ({each.items:,.0f} items, "
        f"{size(each.size_bytes)}): each worker copies it by reading it"
        for each in large
    ]
    name = large[0].place.path if large else "large collections"
    return Explanation(
        tuple(Holder(each.place.path, description(each.place), None, None, None, None) for each in large),
        "copy-on-write",
        tuple(lines) or ("none: nothing is added; the workers copy their parent's pages as they read them",),
        f"keep {name} in a numpy or Arrow array, which has no reference count for each item",
        "copy-on-write",
    )


def on_gpu(evidence: Evidence, bytes_per_second: float) -> Explanation:
    allocated, reserved = evidence.total_rate("gpu_allocated"), evidence.total_rate("gpu_reserved")
    if allocated is None or reserved is None:
        return Explanation(lines=("unknown: on a GPU, --explain can see only PyTorch's tensors",))
    totals = evidence.looks[-1].totals
    now = f"{size(totals.get('gpu_allocated', 0))} allocated, {size(totals.get('gpu_reserved', 0))} reserved"
    if allocated >= _EXPLAINS * bytes_per_second:
        return Explanation(lines=(f"unknown: tensors pile up ({now}), but no name leads to them",))
    if reserved >= _EXPLAINS * bytes_per_second:
        return Explanation(
            mechanism="fragmentation",
            lines=(f"none: PyTorch's cache grows and its tensors do not ({now})",),
            advice="set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or pad inputs to a few shapes",
            guide="gpu-memory",
        )
    return Explanation(
        mechanism="native", lines=(f"no tensor: the growth is outside PyTorch's allocator ({now})",)
    )
