"""Which lines a job with nothing to act on is spared. JSON still has all that was found."""

from jobmem_analysis.evidence.waste import is_large
from jobmem_analysis.model.diagnosis import NodeDiagnosis
from jobmem_analysis.model.run import Task
from jobmem_analysis.reports.wording.advice import try_lines
from jobmem_analysis.reports.wording.peak import MOST_OBJECTS

_ABOUT_GROWTH = frozenset({"Growth", "Where", "Holder", "Kept", "Made of", "Doing", "Why"})
_BESIDE_THE_POINT = frozenset({"At peak", "Free", "Earlier", "Not it", "Job"})
_MOSTLY_FREE_SHARE = 0.75


def is_healthy(task: Task, node: NodeDiagnosis) -> bool:
    """Whether it completed, was watched for long enough to judge, and gives nothing to act on."""
    unjudged = node.rule in ("too-little", "work-elsewhere", "heap-unjudged", "only-peaks")
    return task.ending == "completed" and not (node.severity or unjudged)


def is_brief(task: Task, node: NodeDiagnosis) -> bool:
    """Whether it completed with nothing to try, and was healthy or grew harmlessly."""
    if task.ending != "completed" or try_lines(node) or not (node.peak and node.track.processes.size):
        return False
    return node.severity == "minor" or is_healthy(task, node)


def spared_labels(task: Task, node: NodeDiagnosis) -> frozenset[str]:
    """Returns the labels to leave out. Marked phases stay, and so does one account of a minor growth."""
    if task.died_on_gpu:
        return frozenset({"At peak", "Phases", "Free"})  # These are about host memory.
    if not is_brief(task, node):
        return frozenset()
    spared = _BESIDE_THE_POINT | _ABOUT_GROWTH | (frozenset() if node.track.marks else {"Phases"})
    if node.severity is None:  # That most of what it holds is free says more than whose it is.
        if node.mechanism == "allocator-retention":
            return spared - {"Made of"}
        idle_bytes = node.retained.idle_bytes if node.retained else 0
        return spared - {"Free"} if idle_bytes > _MOSTLY_FREE_SHARE * (node.peak_held_bytes or 0) else spared
    return (spared | {"Peak"}) - _account_of_growth(node)


def _account_of_growth(node: NodeDiagnosis) -> set[str]:
    """Returns the labels that say best what a harmless growth was."""
    holders = [holder for finding in node.findings for holder in finding.holders]
    if holders:
        # What the job goes on to use is its data, and no suspect. With no limit, though, it may be a trial
        # run that was made to find the line.
        used = {holder.path for holder in holders if holder.history and holder.history.used_later}
        is_data = holders[0].path in used & {holder.path for holder in node.largest[:MOST_OBJECTS]}
        return {"Peak" if is_data and node.limit_bytes and not holders[0].is_replaced else "Holder"}
    if all(finding.is_result for finding in node.findings):
        return {"Growth"}
    if any(finding.explanation and finding.explanation.kept for finding in node.findings):
        return {"Growth", "Kept"}
    if node.mechanism == "uncollected-cycles":
        return {"Growth", "Made of"}
    if any(is_large(each.growth.amount, each.growth.level) for each in node.findings):
        return {"Growth", "Made of", "Doing"}  # With nothing named, these are the only leads.
    return {"Growth"}
