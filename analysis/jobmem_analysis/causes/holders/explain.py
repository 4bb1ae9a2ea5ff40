"""Names what keeps a leak's memory, from what `--explain` saw. A wrong name is worse than none."""

from dataclasses import dataclass, replace

import numpy as np

from jobmem_analysis.causes.holders import mechanisms as mechanisms
from jobmem_analysis.causes.holders.evidence import LEAST_LOOKS, Evidence
from jobmem_analysis.causes.holders.records import Place, Probed, read
from jobmem_analysis.causes.holders.wording import container_advice, description, site_lines, why_unknown
from jobmem_analysis.model.diagnosis import Explanation, Group, Holder, Resource
from jobmem_analysis.model.growth import Growth
from jobmem_analysis.model.run import Track
from jobmem_exporter.base.units import MIB, count_rate, size_rate

# A holder accounts for this much of its process's growth, or several do together, each for the lesser share.
_LEAST_SHARE, _LEAST_SHARE_AMONG_OTHERS = 0.3, 0.1
# Far more than was measured is memory that was never touched, or a sample that misled.
_MOST_SHARE = 5.0
_MOST_HOLDERS = 3
# An autograd graph that lengthens so slowly that each operation would have to keep more is not the cause.
_MOST_OPERATION_BYTES = 256 * MIB
_MEASURES = {"memory": ("anon", "shmem")}


@dataclass(frozen=True)
class _Suspect:
    """A process, the growth in it that wants explaining, and the part of the finding that it stands for."""

    evidence: Evidence
    resource: Resource
    rate_per_second: float
    share: float
    group: Group | None = None
    is_bystander: bool = False
    """The growth was traced to other processes."""


def explain(
    track: Track, resource: Resource, growth: Growth, groups: tuple[Group, ...]
) -> Explanation | None:
    if resource == "kernel" or not growth.rate_per_second or growth.rate_per_second < 0:
        return None
    suspects = [_suspect(process, track, resource, growth, groups) for process in read(track.probes or ())]
    suspects.sort(key=lambda each: (each.group is None, -each.share, -len(each.evidence.looks)))
    seen = [each for each in suspects if len(each.evidence.looks) >= LEAST_LOOKS and each.rate_per_second > 0]
    # One process speaks for its group. One outside any group must account for the whole by itself.
    named: dict[int, Explanation] = {}
    for suspect in seen:
        if id(suspect.group) not in named and (found := _by_holders(suspect)):
            named[id(suspect.group)] = found
    if named:
        first, *others = named.values()
        others = [other for other in others if (other.holders[0].share or 0) >= _LEAST_SHARE_AMONG_OTHERS]
        return replace(
            first,
            holders=sum((other.holders for other in others), first.holders),
            lines=sum((other.lines for other in others), first.lines),
        )
    return _without_holder(suspects, resource, growth, groups)


def _suspect(
    process: Probed, track: Track, resource: Resource, growth: Growth, groups: tuple[Group, ...]
) -> _Suspect:
    evidence = Evidence.during(process, growth)
    rate = growth.rate_per_second or 0.0
    if groups and groups[0].multiplying and resource != "processes":
        # The memory is in new processes, and its holder is whatever keeps them running.
        return _Suspect(
            evidence, "processes", _slope(track, "processes", evidence), groups[0].share, None, True
        )
    # A finding's rates are those at the end, and the looks span slower times too.
    column = {"gpu": "gpu_bytes", "anon": "anon_bytes", "memory": "held_bytes"}.get(resource)
    scale = _slope(track, column, evidence) / rate if column and growth.shape == "accelerating" else 1.0
    for group in groups:
        for grower in group.processes:
            if grower.pid == process.pid and not group.multiplying:
                return _Suspect(evidence, resource, grower.rate_per_second * scale, group.share, group)
    return _Suspect(evidence, resource, rate * scale, 1.0, is_bystander=bool(groups))


def _slope(track: Track, column: str, evidence: Evidence) -> float:
    rows = track.job[["time_s", column]].dropna()
    if not evidence.looks or rows.empty or evidence.looks[0] is evidence.looks[-1]:
        return 0.0
    times = [evidence.looks[0].time_s, evidence.looks[-1].time_s]
    first, last = np.interp(times, rows["time_s"], rows[column])
    return float((last - first) / (times[1] - times[0]))


def _by_holders(suspect: _Suspect) -> Explanation | None:
    evidence, resource = suspect.evidence, suspect.resource
    measures = _MEASURES.get(resource, (resource,))
    shares = [(evidence.rate(place, *measures) / suspect.rate_per_second, place) for place in evidence.places]
    shares = [(share, place) for share, place in shares if _LEAST_SHARE_AMONG_OTHERS <= share <= _MOST_SHARE]
    shares = sorted(shares, key=lambda pair: -pair[0])[:_MOST_HOLDERS]
    explained = sum(share for share, _ in shares)
    graphs = (
        _kept_graphs(suspect) if resource in ("anon", "memory", "gpu") and not suspect.is_bystander else []
    )
    if graphs and (explained < _LEAST_SHARE or graphs[0] is shares[0][1]):
        return _by_graph(graphs[0], evidence)
    if explained < _LEAST_SHARE:
        return None
    in_worker = evidence.process.role == "worker"
    several = suspect.group is not None and len(suspect.group.processes) > 1
    each = f" in each {'worker' if in_worker else 'process'}" if several else ""
    holders, lines = [], []
    for share, place in shares:
        holder = _holder(place, evidence, min(share / max(explained, 1) * suspect.share, 1.0))
        if holder.items_per_second or resource in ("files", "threads", "processes"):
            pace = count_rate(holder.items_per_second or share * suspect.rate_per_second)
        else:
            pace = size_rate(share * suspect.rate_per_second)
        holders.append(holder)
        lines += [f"{place.path}, {holder.description}, +{pace}{each}, {holder.share:.0%} of the growth"]
        lines += site_lines(place.sites)
    place = shares[0][1]
    advice, guide = container_advice(place, resource, in_worker, by_views=evidence.rate(place, "views") > 0)
    return Explanation(tuple(holders), "container", tuple(lines), advice, guide)


def _holder(place: Place, evidence: Evidence, share: float | None) -> Holder:
    file, line = (place.sites[0].file, place.sites[0].line) if len(place.sites) == 1 else (None, None)
    return Holder(place.path, description(place), file, line, evidence.rate(place, "items") or None, share)


def _kept_graphs(suspect: _Suspect) -> list[Place]:
    """Several tensors may lead into one graph. The one that the code feeds back into itself is at fault."""
    evidence = suspect.evidence
    least_rate = suspect.rate_per_second / _MOST_OPERATION_BYTES
    kept = [
        place
        for place in evidence.places
        if evidence.rate(place, "graph") >= least_rate
        or (evidence.always(place, "bottomless") and any(site.verb == "accumulated" for site in place.sites))
    ]
    return sorted(kept, key=lambda place: (not place.sites, -evidence.rate(place, "graph")))


def _by_graph(place: Place, evidence: Evidence) -> Explanation:
    holder = _holder(place, evidence, share=None)  # PyTorch does not say how large a graph is.
    pace = f", +{count_rate(holder.items_per_second)}" if holder.items_per_second else ""
    return Explanation(
        (holder,),
        "autograd-graph",
        (
            f"{place.path}, {holder.description}{pace}, keeps every step's autograd graph",
            *site_lines(place.sites),
        ),
        f"call .item() or .detach() on what goes into {place.path}",
        "kept-autograd-graphs",
    )


def _without_holder(
    suspects: list[_Suspect], resource: Resource, growth: Growth, groups: tuple[Group, ...]
) -> Explanation:
    if groups and not groups[0].multiplying:
        # What is true of another process says nothing about the one that grew.
        suspects = [suspect for suspect in suspects if suspect.group is groups[0]]
    if not suspects:
        return Explanation(lines=("unknown: no one process grew for long enough to be looked into",))
    suspect = max(suspects, key=lambda each: len(each.evidence.looks))
    evidence = suspect.evidence
    if len(evidence.looks) < LEAST_LOOKS:
        return Explanation(lines=(why_unknown(evidence.process, len(evidence.looks)),))
    if suspect.group and suspect.group.copy_on_write:
        return mechanisms.copy_on_write(evidence, suspect.rate_per_second)
    if suspect.resource == "gpu":
        return mechanisms.on_gpu(evidence, suspect.rate_per_second)
    if suspect.resource in ("anon", "memory") and not suspect.is_bystander and suspect.rate_per_second > 0:
        return mechanisms.in_heap(evidence, suspect.rate_per_second)
    return Explanation(lines=("none: no Python object that the probe could reach grew with it",))
