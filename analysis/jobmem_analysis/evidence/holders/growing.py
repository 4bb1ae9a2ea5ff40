"""The objects that account for one process's growth, by each kind of evidence."""

from collections.abc import Sequence
from dataclasses import replace
from math import isclose
from statistics import median

from jobmem_analysis.evidence.holders.bounds import has_bound
from jobmem_analysis.evidence.holders.looks import LEAST_LOOKS, Looks, encloses
from jobmem_analysis.evidence.holders.suspects import Suspect
from jobmem_analysis.model.diagnosis import Holder
from jobmem_analysis.model.inspection.contents import Contents
from jobmem_analysis.model.inspection.holders import HolderHistory, plural, with_article
from jobmem_exporter.base.units import KIB, MIB
from jobmem_exporter.recording.inspection import LEAST_NESTING

# A holder accounts for this much of its process's growth, or several do together, each for the lesser share.
LEAST_SHARE, LEAST_SHARE_AMONG_OTHERS = 0.3, 0.1
# Far more than was measured is a sample that misled.
_MOST_SHARE = 5.0
_MOST_HOLDERS = 3
# An object that grows by being copied leaves its earlier copies, and the work of joining, to the collector.
_COPIES = 4
# Shares that add up to more than this count some memory twice.
_COUNTED_TWICE = 1.4
_SAME_RATE = 0.05
# An object is only the way to a part of it that accounts for this much of its growth.
_MOSTLY = 0.6
# What an operation in an autograd graph, or a handle, could keep. Outside this range it is a bystander.
_MOST_OPERATION_BYTES = 256 * MIB
_LEAST_HANDLE_BYTES, _MOST_HANDLE_BYTES = 2 * KIB, 256 * MIB
_LEAST_NEW_HANDLES, _MOST_OUT_OF_STEP = 8, 0.35
_ARRAYS = ("ndarray", "Tensor")
_VIEWS = (
    *_ARRAYS,
    "MaskedArray",
    "DataFrame",
    "Series",
    "DataArray",
    "Dataset",
    "Table",
    "memoryview",
    "bytes",
)
# An inherited container must be at least this share of what a worker has copied, and have this many items.
_COPIED_SHARE, _LEAST_INHERITED_ITEMS = 0.3, 10_000
# A node is a small part of what it keeps.
_NODES_SHARE = 0.03
_PLAIN_CONTAINERS = ("dict", "list", "tuple")
_REMOTE_RESULTS = {("distributed", "Future"), ("ray", "ObjectRef")}


def by_size(suspect: Suspect) -> list[Holder]:
    """Returns the holders whose sizes grew by enough to account for the process's growth."""
    looks = suspect.looks
    rates = {history: looks.rate(history, *suspect.measures) for history in looks.holders}
    shares = {history: rate / suspect.rate_per_second for history, rate in rates.items()}
    with_copies = {
        each: share * (_COPIES if "copied" in each.series else 1) for each, share in shares.items()
    }
    likely = [
        each
        for each in shares
        if with_copies[each] >= LEAST_SHARE_AMONG_OTHERS and shares[each] <= _MOST_SHARE
    ]
    likely = [inner for inner in likely if not any(_multiplies(outer, inner, looks) for outer in likely)]
    likely = [
        outer
        for outer in likely
        if sum(rates[inner] for inner in likely if encloses(outer, inner)) < _MOSTLY * rates[outer]
    ]
    likely = [inner for inner in likely if not any(encloses(outer, inner) for outer in likely)]
    likely = [each for each in likely if not any(_is_on_loan(each, other) for other in likely)]
    if sum(shares[history] for history in likely) > _COUNTED_TWICE:
        # An owner may be known by another path than its part. The container is the one to name.
        containers = [history for history in likely if looks.rate(history, "items")]
        likely = containers if sum(shares[history] for history in containers) >= _MOSTLY else likely
        likely = [each for each in likely if not any(_is_copy_of(each, other, looks) for other in likely)]
        for history in sorted(likely, key=lambda each: -len(each.path)):
            if any(_lists_the_same(history, other, looks) for other in likely if other is not history):
                likely.remove(history)
    likely.sort(key=lambda history: -shares[history])
    # The user can act on their own container, if it is enough by itself.
    own = [history for history in likely if history.reachable and shares[history] >= _MOSTLY]
    chosen = (own or likely)[:_MOST_HOLDERS] if len(own) < 2 else likely[:_MOST_HOLDERS]
    explained = sum(shares[history] for history in chosen)
    if sum(with_copies[history] for history in chosen) < LEAST_SHARE:
        return []
    # Sizes are estimates from a sample, and the process's growth is measured, so that caps them.
    scale = 1 / max(explained, 1)
    holders = [
        replace(
            _growing(history, suspect, scale),
            share=min(shares[history] * scale * suspect.share, 1.0),
            amount_per_second=rates[history] * scale,
        )
        for history in chosen
    ]
    alike: dict[tuple[str, str], list[Holder]] = {}
    for holder in holders:
        alike.setdefault((holder.path, holder.description), []).append(holder)
    return [_as_one(each) for each in alike.values()]


def _as_one(holders: Sequence[Holder]) -> Holder:
    """Adds up containers that go by one path, as those in an extension's unnamed fields do."""
    first = holders[0]
    if len(holders) == 1 or not first.history:
        return first
    items = f" of {plural(first.history.item_type)}" if first.history.item_type else ""
    inner, outer = f"{len(holders)} {plural(first.history.type)}{items}", first.history.outer_type
    return replace(
        first,
        description=f"{with_article(outer)} with {inner} inside" if outer else f"which leads to {inner}",
        share=min(sum(each.share or 0 for each in holders), 1.0),
        items_per_second=sum(each.items_per_second or 0 for each in holders) or None,
        amount_per_second=sum(each.amount_per_second or 0 for each in holders) or None,
        size_bytes=sum(each.size_bytes or 0 for each in holders) or None,
        items=sum(each.items or 0 for each in holders) or None,
    )


def _is_on_loan(local: HolderHistory, kept: HolderHistory) -> bool:
    """Whether a loop's iterator, or a library's variable during a call, only has what another keeps."""
    if local.path.endswith("iterator>[*]") and local.path != kept.path and local.type == kept.type:
        return "iterator>" not in kept.path
    is_alike = kept.item_type is not None and kept.item_type in (local.item_type, local.bulk_type)
    return is_alike and not local.reachable and kept.reachable and local.call in kept.put_at


def _lists_the_same(one: HolderHistory, other: HolderHistory, looks: Looks) -> bool:
    """Whether two containers in one library object gain items of one type at one rate."""
    if one.origin == "user" or not (one.owner and one.item_type):
        return False
    rate = looks.rate(one, "items")
    in_step = rate > 0 and isclose(rate, looks.rate(other, "items"), rel_tol=_SAME_RATE)
    return in_step and (one.owner, one.item_type) == (other.owner, other.item_type)


def _is_copy_of(cache: HolderHistory, other: HolderHistory, looks: Looks) -> bool:
    """Whether a library's cache only lists again the items that another container keeps."""
    is_cache = cache.origin != "user" and "cache" in cache.path.lower() and "cache" not in other.path.lower()
    return is_cache and cache.item_type == other.item_type and looks.rate(other, "items") > 0


def _multiplies(outer: HolderHistory, inner: HolderHistory, looks: Looks) -> bool:
    """Whether the parts of a container's items grow only in number, because the container gains items."""
    if not inner.path.startswith(f"{outer.path}[") or not encloses(outer, inner):
        return False
    lengths = [[items for _, items in looks.points(each, "items")] for each in (outer, inner)]
    outer_share, inner_share = (1 - each[0] / each[-1] if each and each[-1] else 0.0 for each in lengths)
    return outer_share > 0 and outer_share >= _MOSTLY * inner_share


def by_graph(suspect: Suspect) -> list[Holder]:
    """Returns the tensor that leads into a growing autograd graph; of several, one that is added to."""
    looks = suspect.looks
    least_rate = suspect.rate_per_second / _MOST_OPERATION_BYTES
    kept = [
        history
        for history in looks.holders
        if looks.rate(history, "graph") >= least_rate or _feeds_a_deep_graph(history, looks)
    ]
    kept.sort(key=lambda history: (not _is_added_to(history), -looks.rate(history, "graph")))
    return [replace(_growing(history, suspect), evidence="graph") for history in kept[:1]]


def _is_added_to(history: HolderHistory) -> bool:
    return any(site.verb not in ("assigned", "replaced") for site in history.sites)


def _feeds_a_deep_graph(history: HolderHistory, looks: Looks) -> bool:
    """Whether a sum leads into a graph that format 1 marked as too deep to count."""
    marks = [value for _, value in looks.points(history, "bottomless")][-LEAST_LOOKS:]
    fed_back = any(site.verb == "accumulated" for site in history.sites)
    return fed_back and len(marks) == LEAST_LOOKS and all(marks)


def by_length(suspect: Suspect) -> list[Holder]:
    """Returns a container that gains, in step with the growth, objects whose memory cannot be seen."""
    looks = suspect.looks

    def keeps_step(history: HolderHistory) -> bool:
        items, points = looks.rate(history, "items"), looks.points(history, "items")
        return (
            items > 0
            and history.call is None  # A variable of a library's function is only passing.
            and looks.rate(history, "handles") >= items / 2
            and points[-1][1] - points[0][1] >= _LEAST_NEW_HANDLES
            and _LEAST_HANDLE_BYTES <= suspect.rate_per_second / items <= _MOST_HANDLE_BYTES
            and _rise_together([items for _, items in points], suspect.levels([time for time, _ in points]))
        )

    found = list(filter(keeps_step, looks.holders))
    found.sort(key=lambda each: (not each.reachable, -looks.rate(each, *suspect.measures)))
    return [replace(_growing(history, suspect), evidence="length", bound_bytes=None) for history in found[:1]]


def _rise_together(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether at each look both have made about the same share of their whole rise."""
    if second[-1] <= second[0]:
        return False
    shares = [[(value - each[0]) / (each[-1] - each[0]) for value in each] for each in (first, second)]
    return all(abs(one - other) <= _MOST_OUT_OF_STEP for one, other in zip(*shares, strict=True))


def by_nesting(suspect: Suspect, contents: Contents) -> list[Holder]:
    """Returns a tree or a chain that is too large to weigh, if the new memory is made of its like."""
    looks = suspect.looks
    made_of = {
        each.name for each in contents.types if each.size_bytes >= _NODES_SHARE * contents.gained_bytes
    }
    # Any record has a dict or a list in it, so those count only if the new ones lie in one another.
    made_of -= {
        name
        for name in _PLAIN_CONTAINERS
        if not any(trail.types.count(name) >= LEAST_NESTING for trail in contents.trails)
    }
    sightings = {
        history: sum(bool(amount) for _, amount in looks.points(history, "nested"))
        for history in looks.holders
        if history.type in made_of and history.origin == "user"
    }
    # A variable that walks the tree is seen less often than the one that keeps it.
    most = max([LEAST_LOOKS, *sightings.values()])
    found = [holder_of(history) for history, count in sightings.items() if count == most]
    return [replace(holder, evidence="nested") for holder in found[:_MOST_HOLDERS]]


def pinning(suspect: Suspect) -> Holder | None:
    """Returns a container that gains small arrays, which may keep a fragmented heap from shrinking."""
    looks = suspect.looks
    found = [each for each in looks.holders if each.item_type in _ARRAYS and looks.rate(each, "items")]
    most = max(found, key=lambda history: looks.rate(history, "items"), default=None)
    return _growing(most, suspect) if most else None


def by_remote_results(suspect: Suspect) -> list[Holder]:
    """Returns a client's container of futures. A worker keeps each result for as long as its future."""
    looks = suspect.looks
    found = [
        history
        for history in looks.holders
        if history.reachable
        and history.origin == "user"
        and (history.item_package, history.item_type) in _REMOTE_RESULTS
        and looks.rate(history, "items")
    ]
    found.sort(key=lambda history: -looks.rate(history, "items"))
    return [replace(_growing(history, suspect), evidence="remote") for history in found[:1]]


def inherited(suspect: Suspect, copied_bytes: float) -> list[Holder]:
    """Returns the largest collection of small objects, which a forked worker copies as it reads them."""
    looks = suspect.looks
    found = [
        history
        for history in looks.holders
        if looks.latest(history, "items") >= _LEAST_INHERITED_ITEMS
        and looks.latest(history, "anon") >= _COPIED_SHARE * copied_bytes
    ]
    found.sort(key=lambda history: -looks.latest(history, "anon"))
    return [replace(_growing(history, suspect), evidence="inherited") for history in found[:1]]


def holder_of(history: HolderHistory) -> Holder:
    """Returns the holder with no figures yet. It has a line only if just one could fill it."""
    # A helper's own line is at fault, unless it is a library's or was handed a graph.
    by_caller = history.put_at and (history.origin != "user" or any(history.series.get("graph", ())))
    sites = history.put_at if by_caller else history.sites
    only = sites[0] if len(sites) == 1 else None
    file, line = (only.file, only.line) if only else (None, None)
    return Holder(history.path, history.description, file, line, None, None, history)


def _has_arrays(history: HolderHistory) -> bool:
    """Whether any views are the user's to copy, and not inside a library's objects, such as models."""
    kept = history.bulk_type or (history.item_type if history.item_package else None)
    return kept is None or kept in _VIEWS


def _growing(history: HolderHistory, suspect: Suspect, scale: float = 1.0) -> Holder:
    looks, group = suspect.looks, suspect.group
    measures = ("gpu",) if suspect.resource == "gpu" else ("anon", "shmem")
    size_bytes, items = looks.latest(history, *measures), looks.latest(history, "items")
    if "unfilled" not in history.series:  # An array's size is read, and not estimated.
        size_bytes *= scale
    bound_bytes = None
    if has_bound(history) and history.bound_items and 0 < items <= history.bound_items:
        # One look's sample may be of unusual items, so every look has a say.
        pairs = zip(looks.points(history, *measures), looks.points(history, "items"), strict=True)
        item_bytes = scale * median(size / length for (_, size), (_, length) in pairs if length)
        size_bytes, bound_bytes = item_bytes * items, item_bytes * history.bound_items
    elif has_bound(history) and "unfilled" in history.series:
        bound_bytes = size_bytes + looks.latest(history, "unfilled")
    return replace(
        holder_of(history),
        items_per_second=looks.rate(history, "items") or None,
        bound_bytes=bound_bytes,
        released=looks.was_released(history, "items", *suspect.measures),
        views=looks.rate(history, "views") > 0 and _has_arrays(history),
        size_bytes=size_bytes or None,
        items=items or None,
        role=group.role if group else None,
        processes=len(group.processes) if group else 1,
    )
