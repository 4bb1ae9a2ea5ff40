"""What the job was doing at the moments that matter, and what could not be read."""

import re

from jobmem_analysis.evidence.package_calls import package_calls
from jobmem_analysis.evidence.stacks import own_frame
from jobmem_analysis.model.diagnosis import Diagnosis, Finding, NodeDiagnosis
from jobmem_analysis.model.inspection.stacks import Frame, Stack, Unread, place
from jobmem_analysis.reports.wording.frames import is_plumbing
from jobmem_exporter.base.perf_remedy import perf_remedy
from jobmem_exporter.base.units import duration

_MOST_CALLS = 2
_IN_COMPILED_CODE = ("native", "library-cache", "lost-references")
_BY_YAMA = {
    "1": "Yama's ptrace_scope is 1, so only a process's ancestors may read it. Start it with jobmem run or"
    " jobmem sbatch, and under srun keep what they put in PYTHONPATH and do without python -I, -E and -S."
    " An admin can instead set kernel.yama.ptrace_scope=0.",
}
# A peak this share above a growth's top has a cause of its own.
_APART_SHARE = 0.25


def stack_statements(node: NodeDiagnosis) -> list[tuple[str, list[str]]]:
    """Describes each notable stack under its label. One that only repeats another is left out."""
    by_moment = {stack.moment: stack for stack in node.stacks}
    growth, peak, kill = by_moment.get("growth"), by_moment.get("peak"), by_moment.get("kill")
    found = []
    is_lead = growth and not any(map(is_placed, node.findings))
    if growth and is_lead and not (kill and own_frame(kill.frames) == own_frame(growth.frames)):
        found.append(("Doing", [f"{call(growth)}{_process(growth)}, as the new memory came"]))
    elif node.findings and (calls := package_calls(node.findings[0], node.track.inspection)):
        named = [call(Stack("growth", 0, frames)) for frames in calls]
        found.append(("Doing", [f"its main calls into packages as it grew: {'; '.join(named)}"]))
    said = node.severity == "minor" and node.peak and node.peak.spike_from_bytes  # The `Peak` line has it.
    notable = (node.severity or node.mechanism == "spike") and not said and not _grew_to_its_peak(node)
    if peak and peak.sure and notable and not kill:
        own = own_frame(peak.frames)
        repeats = growth and is_lead and own_frame(growth.frames) == own
        if not repeats and (own.origin == "user" or not node.findings):
            found.append(("At peak", [call(peak) + _process(peak)]))
    # Where a leak has its line, one that the job was only last seen at would lead away from it.
    if kill and (kill.sure or not any(each.is_host_leak and is_placed(each) for each in node.findings)):
        age = "" if kill.sure else f"; last seen {_age(kill.age_seconds)} before the kill"
        idle = not kill.sure and kill.role == "worker" and all(f.origin == "standard" for f in kill.frames)
        found.append(("At kill", [("between tasks" if idle else call(kill)) + _process(kill) + age]))
    return found


def is_placed(finding: Finding) -> bool:
    """Whether a holder or the kept blocks tell where the memory comes from, which a stack only suggests."""
    if not (found := finding.explanation):
        return False
    traced = (found.contents and found.contents.named_trail) or (found.garbage and found.garbage.variable)
    return bool(found.holders or found.sites or traced or any(k.site and k.site.line for k in found.kept))


def _grew_to_its_peak(node: NodeDiagnosis) -> bool:
    """Whether a lasting growth took the job to its peak, so that whatever ran at that moment is chance."""
    levels = (each.growth.level or 0 for each in node.findings if each.verdict == "leak" or each.holders)
    near = (node.peak_held_bytes or 0) <= (1 + _APART_SHARE) * max(levels, default=0)
    return near or node.leaked_for_a_time


def call(stack: Stack) -> str:
    """Describes a stack: the user's own line first, then the library's functions that it called."""
    frames = stack.frames
    own = max((at for at, frame in enumerate(frames) if frame.origin == "user"), default=len(frames) - 1)
    called = [frame for frame in frames[own + 1 :] if not frame.file.startswith("<")]
    called = [frame for frame in called if frame.origin == "library"] or called[:1]
    informative = [f for f in called if not is_plumbing(f) and f.function != "<module>"]
    names = list(dict.fromkeys(map(_function, informative)))
    names[1:] = [name for name in names[1:] if not name.rpartition(".")[2].startswith("_")]
    if any(frame.file.startswith("<frozen importlib") for frame in frames[own + 1 :]):
        names = [f"import {called[0].package}" if called and called[0].package else "import"]
    names[1:] = [name.removeprefix(f"{called[0].package}.") for name in names[1:]]
    return " > ".join([_place(frames[own]), *names[:_MOST_CALLS]])


def unread_lines(diagnosis: Diagnosis) -> list[str]:
    """Says what could not be read, if there is something to explain or the user attached to look inside."""
    node = diagnosis.worst
    if not (node.findings or node.severity or diagnosis.tasks[0].task.attached):
        return []
    explained = any(finding.holders for finding in node.findings) or node.largest or node.mechanism
    programs = node.track.inspection.programs if node.track.inspection else ()
    is_compiled = not (node.stacks or node.largest) and any(each.language == "native" for each in programs)
    needless = {
        "headroom": explained,
        "perf-events": not (is_compiled or node.mechanism in _IN_COMPILED_CODE),
    }
    return [_unread(each) for each in node.unread if not needless.get(each.reason)]


def inspection_offer(diagnosis: Diagnosis) -> str | None:
    """Says how to find the object and the line, for a leak that nothing looked into."""
    task, node = diagnosis.tasks[0].task, diagnosis.worst
    has_tried = node.track.inspection is not None or task.attached
    if has_tried or not any(finding.is_host_leak for finding in node.findings):
        return None
    if task.ending == "running" and task.label and re.fullmatch(r"\d+(_\d+)?", task.label):
        return (
            f"as its owner, `jobmem attach {task.label}` names the object and the line, and leaves it running"
        )
    if task.ending == "running":
        return "`jobmem attach PID` names the object and the line, and leaves the job running"
    without = ", without --no-explain," if diagnosis.run.source == "recording" else ""
    return f"`jobmem run` or `jobmem sbatch`{without} names the object and the line"


def _function(frame: Frame) -> str:
    """A frame's function name. A method's class says enough, but a bare function gets its package."""
    if not frame.function:
        return frame.package or frame.file
    is_qualified = "." in frame.function or "::" in frame.function
    return frame.function if is_qualified or not frame.package else f"{frame.package}.{frame.function}"


def _place(frame: Frame) -> str:
    where = frame.file if frame.line is None else place(frame.file, frame.line)
    return where + ("" if frame.function in ("<module>", "") else f" {frame.function}")


def _process(stack: Stack) -> str:
    if stack.role == "main":
        return "" if stack.rank is None else f", in rank {stack.rank}"
    rank = "" if stack.rank is None else f" of rank {stack.rank}"
    return f", in {'worker' if stack.role == 'worker' else 'process'} {stack.pid}{rank}"


def _age(seconds: float) -> str:
    return f"{max(seconds, 0.01):.2g} s" if seconds < 10 else duration(seconds)


def _unread(unread: Unread) -> str:
    detail = unread.detail or ""
    if unread.reason == "headroom":
        return f"From {duration(unread.time_s)} the job was so near its limit that only stacks were read."
    if unread.reason == "perf-events":
        return f"No line of compiled code can be named here. {perf_remedy(detail)}"
    if unread.reason == "failed":
        return f"A search of process {unread.pid} failed ({detail}). Please report this."
    why = {
        "yama": _BY_YAMA.get(
            detail,
            f"the site forbids it, with Yama's ptrace_scope at {detail}. An admin can set"
            " kernel.yama.ptrace_scope to 1 or 0.",
        ),
        "forbidden": "the kernel refused. Only its owner may, and not if it is set-uid or a security policy"
        " forbids it.",
        "too-brief": "it was killed before the first look at it. Look at what it does as it starts.",
        "replaced": "its Python's files were replaced while it ran.",
        "unsupported": f"it is {detail}, which jobmem cannot read.",
        "unsupported-python": f"it is Python {detail}, and jobmem reads CPython 3.7 to 3.15.",
        "unknown-layout": f"its build of Python {detail} is not laid out as jobmem knows it. Free-threaded"
        " and debugging builds are not read.".replace("  ", " "),
    }[unread.reason]
    return f"The memory of process {unread.pid} could not be read: {why}"
