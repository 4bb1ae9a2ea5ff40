"""The words for what new memory is made of, for memory that is free but kept, and for a managed heap."""

from collections.abc import Iterable, Iterator

from jobmem_analysis.model.diagnosis import Finding, NodeDiagnosis
from jobmem_analysis.model.inspection.contents import BlockSize, Contents, Garbage, HeapTrend, Portion, Trail
from jobmem_analysis.reports.wording.kept import tells_what_keeps
from jobmem_exporter.base.units import KIB, duration, size, size_rate

# Less of the new memory than this is not worth naming.
_NOTABLE_SHARE, _NOTABLE_CLASS_SHARE = 0.1, 0.02
_MOST_NAMES = 3
_NEARLY_ALL = 0.9
_EXACT_BELOW_BYTES = 1024 * KIB
_COMMON_TYPES = frozenset({"dict", "list", "tuple", "cell", "method", "builtin_function_or_method"})
_KEEPERS = {
    "uncollected-cycles": ("garbage",),
    "gc-disabled": ("garbage",),
    "uncollectable-cycles": ("hidden-cycle",),
    "lost-references": ("nothing", "library"),
    "native": ("nothing", "native"),
    "library-cache": ("native",),
    "unclosed-handle": ("native",),
    None: ("python",),
}


def contents_lines(finding: Finding) -> list[str]:
    explanation = finding.explanation
    if explanation and explanation.managed_heap:
        return [_managed_heap(explanation.managed_heap)]
    if explanation and explanation.garbage:
        return list(_garbage(explanation.garbage))
    contents = explanation and explanation.contents
    if not explanation or not contents or (explanation.mechanism is None and finding.verdict != "leak"):
        return []
    mechanism = explanation.mechanism
    if mechanism == "allocator-retention" and not contents.given_back_share and finding.verdict != "leak":
        return [_retained_text(contents)]
    if not contents.gained_bytes:
        return []
    if mechanism == "reserved-buffer" and (reserve := contents.reserve):
        blocks = "one block of" if reserve.count == 1 else f"{reserve.count} blocks of, in all,"
        filled = f"about {size(reserve.filled_bytes)} is filled, and only that counts as memory"
        return [f"{blocks} {size(reserve.size_bytes)}, allocated at once; {filled}"]
    if mechanism == "fragmentation" and contents.is_stranded_in_arenas:
        return [_retained_text(contents)]
    if mechanism == "fragmentation":
        share = _share(contents.free_bytes, contents)
        return [f"free space ({share}): the heap is fragmenting, as small blocks in use pin what was freed"]
    if contents.outside_bytes > contents.python_bytes + contents.malloc_bytes:
        return [_outside(contents), *_classes(contents)]
    if not contents.in_python and contents.python_bytes > contents.malloc_bytes:
        return list(_in_use(contents))  # No search follows the pointers between such objects.
    keeper = () if tells_what_keeps(finding) else _keeper(contents, mechanism)
    main, *others = list(_in_use(contents)) or [""]
    # What keeps the blocks is said right under them. In Python it may be about either line.
    lines = (
        [main, *others, *_classes(contents), *keeper]
        if contents.in_python
        else [main, *_classes(contents), *keeper, *others]
    )
    return list(filter(None, lines))


def retention_lines(node: NodeDiagnosis) -> list[str]:
    """Says how much memory is free but kept by an allocator, unless a finding has said it."""
    found = (each.explanation for each in node.findings if each.explanation)
    said = any(each.contents or each.garbage for each in found)  # A collection leaves free space behind it.
    return [_retained_text(node.retained)] if node.retained and not said else []


def _retained_text(contents: Contents) -> str:
    where = "malloc" if contents.malloc_free_bytes >= contents.python_free_bytes else "Python's allocator"
    if contents.is_stranded_in_arenas:
        share = contents.arena_free_bytes / contents.resident_bytes
        return (
            f"{'nearly all' if share > _NEARLY_ALL else f'about {share:.0%}'} of the process's memory was"
            f" freed, and stays in at least {contents.arenas} of malloc's per-thread arenas"
        )
    return (
        f"about {size(contents.idle_bytes)} of the process's {size(contents.resident_bytes)} is free inside"
        f" {where}, which keeps it for reuse"
    )


def _garbage(garbage: Garbage) -> Iterator[str]:
    where = " in one process" * (garbage.processes > 1)
    wait = "is switched off" if garbage.collector_off else "had not yet freed it"
    yield f"garbage in cycles, {size(garbage.size_bytes)} or more at once{where}; the collector {wait}"
    if variable := garbage.variable:
        place = f" ({variable.file}:{variable.line})" if variable.line else ""
        yield f"it belongs to dead objects of {garbage.types[0]}, the class of `{variable.name}`{place}"
    elif garbage.types:
        yield f"it belongs to dead objects of {_listed(garbage.types)}"


def _outside(contents: Contents) -> str:
    known = "glibc's malloc" if contents.allocators else "malloc"
    known += " and Python's allocator" if contents.in_python else ""
    line = f"pages mapped outside {known} ({_share(contents.outside_bytes, contents)})"
    if contents.allocators:
        line += f", perhaps by {' or '.join(contents.allocators)}"
    if contents.given_back_share:
        line += (
            f"; {contents.given_back_share:.0%} of the gain was given back now and then,"
            " as an allocator does with what it has kept"
        )
    return line


def _in_use(contents: Contents) -> Iterator[str]:
    notable_bytes = _NOTABLE_SHARE * contents.gained_bytes
    # A tracing collector's garbage moves to new pages as a leak takes the old ones, which spoils any share.
    has_garbage = contents.python_bytes > 0 and not contents.in_python

    def share(size_bytes: float, whole: str = "") -> str:
        return "" if has_garbage else f" ({_share(size_bytes, contents)}{whole})"

    parts = []
    if contents.python_bytes >= max(notable_bytes, contents.malloc_bytes * has_garbage):
        names = _listed(each.name for each in _notable(contents.types, contents))
        objects = "the language's own objects, live or not yet collected" if has_garbage else "Python objects"
        objects += share(contents.python_bytes)
        parts.append((contents.python_bytes, f"{objects}{names and f': {names}'}"))
    if contents.malloc_bytes >= notable_bytes:
        by_size: dict[str, float] = {}  # Two sizes may read the same.
        for block in contents.blocks:
            by_size[_block(block)] = by_size.get(_block(block), 0) + block.size_bytes
        main = [(words, total) for words, total in by_size.items() if total >= 2 * notable_bytes][:2]
        sizes = " and ".join(f"{words} each{share(total, ' of the new memory')}" for words, total in main)
        sizes = sizes or f"many sizes{share(contents.malloc_bytes)}"
        parts.append((contents.malloc_bytes, f"malloc blocks in use, of {sizes}"))
    yield from (line for _, line in sorted(parts, reverse=True))


def _block(block: BlockSize) -> str:
    if block.least_bytes != block.most_bytes:
        return " to ".join(dict.fromkeys(map(size, (block.least_bytes, block.most_bytes))))
    return (
        f"about {block.most_bytes:,} bytes"
        if block.most_bytes < _EXACT_BELOW_BYTES
        else size(block.most_bytes)
    )


def _classes(contents: Contents) -> Iterator[str]:
    if classes := _notable(contents.classes, contents):
        library = classes[0].library
        names = _listed(each.name for each in classes if each.library == library)
        yield f"C++ objects among them: {names}, from {library}"


def _keeper(contents: Contents, mechanism: str | None) -> Iterator[str]:
    if mechanism == "autograd-graph":
        yield "they are tensors that autograd graphs saved for a backward pass"
        return
    trails = [trail for trail in contents.trails if trail.keeper in _KEEPERS.get(mechanism, ())]
    if mechanism in ("native", "library-cache", "unclosed-handle", "lost-references"):
        trails = [trail for trail in trails if bool(trail.types) == (mechanism == "lost-references")]
    if trails and (line := _trail(trails[0], contents)):
        yield line
    elif mechanism is None and not trails:
        yield "the search for what points at them did not finish"


def _trail(trail: Trail, contents: Contents) -> str | None:
    path = " in ".join(list(dict.fromkeys(trail.types))[: _MOST_NAMES + 1])
    if trail.keeper not in ("nothing", "native") and not path:
        return None
    if trail.keeper == "garbage":
        wait = "which is switched off" if contents.collector_off else "which has not yet run on them"
        return f"they are garbage ({path}), kept by a cycle that waits for the collector, {wait}"
    if trail.keeper == "hidden-cycle":
        return f"they are in cycles through {_cycle(trail)}, which the collector cannot see and never frees"
    if trail.keeper == "python":  # A pointer that is in no object may be a stale one.
        return (
            f"they belong to Python objects that are still referred to: {path}" if trail.types[1:] else None
        )
    if trail.keeper == "library":
        return f"they belong to Python objects ({path}) that code in {trail.library} keeps"
    if trail.keeper == "nothing" and trail.types:
        way = f" ({path})" if len(trail.types) > 1 else ""
        return f"nothing points at their {trail.types[-1]} objects{way}: C code took a reference and lost it"
    if trail is not contents.fate:
        return None
    if trail.keeper == "nothing":
        return "nothing in all its memory leads to them any more: they were lost without being freed"
    # A trail that ends short of a variable or a stack may be within a structure that is lost as a whole.
    if not trail.complete:
        return f"other blocks point at them, among them {_listed(trail.classes)}" if trail.classes else None
    if trail.package:
        return f"{trail.library} still points at them"
    owner = _listed(trail.classes) or trail.library
    return f"native code still points at them{f', from {owner}' if owner else ''}"


def _cycle(trail: Trail) -> str:
    """The types nearest to the cycle, less those that every program is full of."""
    return _listed(name for name in reversed(trail.types) if name not in _COMMON_TYPES) or trail.types[-1]


def _managed_heap(trend: HeapTrend) -> str:
    most = f", of at most {size(trend.most_bytes)}" if trend.most_bytes else ""
    if trend.state == "level":
        return f"{trend.runtime}'s heap is level at {size(trend.last_bytes)} after collection{most}"
    sizes = f"from {size(trend.first_bytes)} to {size(trend.last_bytes)}"
    line = f"{trend.runtime}'s heap after collection went {sizes}{most}"
    if trend.state == "unclear":
        return f"{line}; too few collections took in old objects to tell how much is garbage"
    seconds = trend.seconds_to_full or 0
    full = f", full in {duration(seconds)}" if seconds >= 1 else ""
    return f"{line}: +{size_rate(trend.rate_per_second)}{full}"


def _notable(portions: tuple[Portion, ...], contents: Contents) -> list[Portion]:
    return [each for each in portions if each.size_bytes >= _NOTABLE_CLASS_SHARE * contents.gained_bytes]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(list(dict.fromkeys(names))[:_MOST_NAMES])


def _share(size_bytes: float, contents: Contents) -> str:
    """A census is a sample, which is good to about a tenth."""
    share = size_bytes / contents.gained_bytes
    return "nearly all" if share > _NEARLY_ALL else f"about {max(round(share, 1), 0.1):.0%}"
