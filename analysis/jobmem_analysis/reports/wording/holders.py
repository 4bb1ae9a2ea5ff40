"""The words for what holds the memory, for the largest objects, and for how far the work had got."""

from collections.abc import Iterator, Sequence

from jobmem_analysis.model.diagnosis import COUNTED, Finding, Holder, NodeDiagnosis
from jobmem_analysis.model.inspection.contents import Trail
from jobmem_analysis.model.inspection.holders import HolderHistory, Site, plural, with_article
from jobmem_analysis.model.inspection.stacks import place
from jobmem_exporter.base.units import count_rate, size, size_rate

_VERBS = {"cached": "filled by the function", "replaced": "assigned", "chained": "assigned"}
_GAPS = {
    "few-looks": "unknown: the process's objects were not read three times while it grew",
    "unfinished": "none found, but the search had not got through every library's objects",
    "other-allocator": "none found, but some buffers go unweighed, as the job does not use glibc's malloc",
    "nothing-grew": "none found",
}
_MOST_SHARE = 0.75


def holder_lines(finding: Finding, earlier: Sequence[Finding] = ()) -> list[str]:
    """Names a finding's holders, unless an earlier one has the same, as children and their memory do."""
    explanation = finding.explanation
    if explanation is None or (_named(finding) and _named(finding) in map(_named, earlier)):
        return []
    lines = [line for holder in explanation.holders for line in _holder(holder, finding)]
    if finding.is_result and lines:
        lines.append("this may simply be what the work needs")
    if pinning := explanation.pinning:
        name = f"{pinning.path}, {pinning.description}{_rate_clause(pinning, finding)}"
        lines += filter(
            None, (f"{name}: its small blocks may pin the freed space", _source_lines(pinning, finding))
        )
    if explanation.sites and explanation.mechanism == "gc-disabled":
        lines.append(f"the garbage collector is switched off at {_places(explanation.sites)}")
    elif explanation.mechanism == "recompilation":
        lines.append(_compiled(explanation.sites))
    elif explanation.sites:
        what = "threads" if finding.resource == "threads" else "children"
        lines.append(f"{what} are started at {_places(explanation.sites)}")
    # Where a cause was found, only a search that might have found a better one is worth a line.
    may_be_better = explanation.gap == "unfinished" and explanation.mechanism == "native"
    worth_a_line = explanation.mechanism is None or may_be_better
    trail = explanation.contents.named_trail if explanation.contents else None
    if not lines and trail and explanation.mechanism is None and finding.verdict == "leak":
        return [_traced(trail)]
    if not lines and explanation.gap and worth_a_line and finding.verdict == "leak":
        lines.append(_GAPS[explanation.gap])
    return lines


def _traced(trail: Trail) -> str:
    variable = trail.variable
    assert variable
    where = f", set at {place(variable.file, variable.line)}" if variable.file and variable.line else ""
    return f"{variable.name}, {with_article(trail.types[-1])}{where}: the new memory was traced back to it"


def _compiled(sites: Sequence[Site]) -> str:
    call, *makers = sites
    made = f"; a new function is made for compiling at {_places(makers)}" if makers else ""
    return f"the memory came while the call at {_places([call])} compiled, again and again{made}"


def largest_lines(node: NodeDiagnosis) -> list[str]:
    """For a job that needed too much, the objects that its `Holder` lines do not name."""
    named = {holder.path for finding in node.findings for holder in finding.holders}
    if node.severity != "critical":
        return []
    return [
        _known_as(holder) + (f", {size(holder.size_bytes)}" if holder.size_bytes else "")
        for holder in node.largest
        if holder.path not in named and not any(_owns(holder, path) for path in named)
    ]


def _owns(holder: Holder, path: str) -> bool:
    """Whether a path leads through the holder, by its name or by its class."""
    by_class = holder.history is not None and path.startswith(f"<{holder.history.type}>")
    return by_class or path.startswith((f"{holder.path}.", f"{holder.path}["))


def _known_as(holder: Holder) -> str:
    """Names a holder. A variable inside a library means nothing to the user, so it goes by their call."""
    history = holder.history
    if history and history.call and not history.reachable:
        inside = history.package or "a library"
        return f"{holder.description} inside {inside}, in the call at {_places([history.call])}"
    return f"{holder.path}, {holder.description}"


def progress_lines(node: NodeDiagnosis) -> list[str]:
    progress = node.progress
    if progress is None or progress.done >= progress.total:
        return []
    share = f"({progress.done / progress.total:.0%})"
    if progress.unit == "bytes":
        text = f"{size(progress.done)} of a {size(progress.total)} input file read {share}"
    else:
        text = f"{progress.done:,.0f} of {progress.total:,.0f} {progress.unit or 'steps'} done {share}"
    where = f" in the loop at {_places([progress.site])}" if progress.site else ""
    gain = progress.bytes_per_step if node.verdict == "leak" and not progress.unit else None
    return [f"{text}{where}, when last seen" + (f"; +{size(gain)} a step" if gain and gain >= 1 else "")]


def _named(finding: Finding) -> list[object]:
    sites = finding.explanation.sites if finding.explanation else ()
    return [*(holder.path for holder in finding.holders), *sites]


def _holder(holder: Holder, finding: Finding) -> Iterator[str]:
    name = f"{holder.path}, {holder.description}"
    pace = _rate_clause(holder, finding)
    if holder.evidence == "inherited":
        amount = f"{holder.items or 0:,.0f} items, {size(holder.size_bytes or 0)}"
        yield f"probably {name} ({amount}): each worker copies it by reading it"
        return
    if holder.evidence == "nested" and holder.history:
        nodes = plural(holder.history.type)
        yield f"probably {holder.path}, a large tree or chain of {nodes}, which the new memory is made of"
        return
    if holder.history and holder.is_replaced and holder.evidence == "size":
        yield f"{name}, is made anew at {_places(holder.history.sites)}, and gets larger"
        return
    if holder.evidence == "graph":
        yield f"{name}{pace}, keeps every step's autograd graph"
    elif holder.evidence == "length" and holder.history and not holder.history.reachable:
        library = holder.history.package or "a library"
        yield f"probably {name}{pace}, or another of {library}'s that grow in step with native memory"
    elif holder.evidence == "length":
        yield f"probably {name}{pace}: its items are small, but native memory rises in step with its length"
    elif holder.evidence == "remote":
        yield f"{name}{pace}, in the client: the workers keep each result for as long as it is there"
    elif finding.is_result or _is_weighed_in_part(holder):  # A last step that joins a result blurs its share.
        yield f"{name}{pace}"
    else:
        yield f"{name}{pace}, {holder.share or 0:.0%} of the growth"
    yield from filter(None, (_source_lines(holder, finding), _bound_or_release(holder)))


def _is_weighed_in_part(holder: Holder) -> bool:
    """Whether its share is in doubt: a library's objects share their parts, or keep them in compiled code."""
    return bool(holder.history and holder.history.origin == "library" and (holder.share or 0) < _MOST_SHARE)


def _rate_clause(holder: Holder, finding: Finding) -> str:
    each = f" in each {'worker' if holder.role == 'worker' else 'process'}" if holder.processes > 1 else ""
    multiplying = finding.groups and finding.groups[0].multiplying
    if holder.items_per_second:
        return f", +{_rate_of('items', holder.items_per_second)}{each}"
    if holder.amount_per_second and (finding.resource in COUNTED or multiplying):
        noun = "processes" if multiplying else finding.resource
        return f", +{_rate_of(noun, holder.amount_per_second)}{each}"
    if holder.amount_per_second:
        return f", +{size_rate(holder.amount_per_second)}{each}"
    return ""


def _rate_of(noun: str, per_second: float) -> str:
    return count_rate(per_second).replace("/", f" {noun}/")


def _source_lines(holder: Holder, finding: Finding) -> str:
    """Says where the holder is filled and used. If several lines could fill it, all are given."""
    history = holder.history
    if history is None:
        return ""
    filled = ", or ".join(
        f"{_VERBS.get(site.verb, site.verb)} at {_places([site])}" for site in history.sites
    )
    # Lines inside a library tell the user nothing that their own call does not.
    is_theirs = history.origin == "user"
    parts = (
        []
        if not is_theirs and (history.put_at or (history.possible_calls and len(history.sites) > 1))
        else [filled]
    )
    if history.put_at and is_theirs:
        parts = [f"{filled}, from the call at {_places(history.put_at)}"]
    elif history.put_at:
        parts.append(f"filled by the call at {_places(history.put_at)}")
    elif history.possible_calls and history.package:
        parts.insert(0, _inside_library(history, finding))
    if history.owner not in (None, history.path) and history.owner_type and not is_theirs:
        parts.append(f"it is inside {history.owner}, {with_article(history.owner_type)}")
    if holder.is_chain:
        parts.append(f"each {history.type} keeps an earlier one")
    elif history.linked_string:
        parts.append(f"each {history.linked_string} in it keeps all the objects that it links to")
    elif history.bulk_type:
        parts.append(f"most of it is {plural(history.bulk_type)}")
    if history.source_unread:
        parts.append("the job's source could not be read, so names and lines are missing")
    if history.used_at and holder.is_picked_from:
        parts.append(
            f"the fields that are read at {_places([history.used_at])} are the lesser part of each item"
        )
    elif history.used_later and history.used_at:
        parts.append(
            f"{'saved' if history.used_at.verb == 'saved' else 'used'} at {_places([history.used_at])}"
        )
    elif history.used_at:
        parts.append(f"only its newest items are read, at {_places([history.used_at])}")
    elif history.used_later is False:
        parts.append("no line of the job's own source reads its items")
    if history.evicted_at and not holder.bound_bytes:
        parts.append(f"items may be dropped at {_places([history.evicted_at])}")
    return "; ".join(filter(None, parts))


def _inside_library(history: HolderHistory, finding: Finding) -> str:
    """Leads from a library's container to the user's code, where no call is known to fill it."""
    start = f"it grew inside {history.package}"
    if history.call:
        return f"{start}, during the call at {_places([history.call])}"
    kept = finding.explanation.kept if finding.explanation else ()
    if len(lines := {(each.site.file, each.site.line) for each in kept if each.site and each.site.line}) == 1:
        return f"{start}, with memory that is allocated at {place(*lines.pop())}"
    return f"{start}, which the job calls at {_places(history.possible_calls, ' and ')}"


def _bound_or_release(holder: Holder) -> str:
    parts = []
    if holder.bound_bytes and holder.size_bytes:
        bound_items = holder.history.bound_items if holder.history else None
        bound = f"bounded at {bound_items:,} items" if bound_items else "made at its full size"
        full = f"{holder.size_bytes / holder.bound_bytes:.0%} full"
        parts.append(f"{bound}, about {size(holder.bound_bytes)}; {full} when last seen growing")
    if holder.released:
        parts.append(
            f"it reached {size(holder.size_bytes)} and was released" if holder.size_bytes else "released"
        )
    return "; ".join(parts)


def _places(sites: Sequence[Site], between: str = " or ") -> str:
    return between.join(place(site.file, site.line) for site in sites)
