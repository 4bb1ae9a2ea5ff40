"""A job's phases in words."""

import math
from collections.abc import Sequence

from jobmem_analysis.model.columns import kill_rows, values
from jobmem_analysis.model.diagnosis import NodeDiagnosis
from jobmem_analysis.model.phases import Phase, Visit, visit_at
from jobmem_analysis.reports.wording.stacks import is_placed
from jobmem_exporter.base.units import MIB, duration, size

_MOST_PHASES, _MOST_IN_A_LINE = 6, 4
# A change of less than this share of the peak, or than a MiB, is no growth to speak of.
_LEAST_SHARE = 0.005
# Phases that nobody marked are worth a line in a healthy job's report if their peaks differ by this factor.
_STANDS_OUT_FACTOR = 1.25
_LARGE_SHARE = 0.1
PHASE_HEADINGS = ("Phase", "Peak held", "Net growth", "Lasted", "Times", "Peak was")


def phase_cells(phase: Phase, among: Sequence[Phase]) -> tuple[str, ...]:
    """The cells of a phase's row under `PHASE_HEADINGS`."""
    growth = growth_text(phase.growth_bytes, max(each.peak_bytes for each in among)) or "0"
    times = f"{len(phase.visits):,}"
    return phase.name, size(phase.peak_bytes), growth, duration(phase.seconds), times, which_visit(phase)


def named(visit: Visit) -> str:
    """A visit's label, to follow "in" or "since". A mark is quoted, as its words are the user's."""
    return f'"{visit.label}"' if visit.source == "mark" else visit.label


def phase_lines(node: NodeDiagnosis) -> list[str]:
    """Describes the phases: in one line for a healthy job, and otherwise in one line each."""
    phases = itemised(_notable(node.phases), _MOST_IN_A_LINE)
    if len(phases) < 2 and not any(map(which_visit, phases)):
        return death_lines(node)
    if not node.track.marks and any(
        each.is_host_leak and each.growth.from_start and is_placed(each) for each in node.findings
    ):
        return death_lines(node)  # Guessed phases would only lead away from the line that is known.
    top = max(phase.peak_bytes for phase in phases)
    if node.severity or node.verdict == "leak":
        shown = foremost(phases, _MOST_PHASES)
        more = (
            [f"and {len(phases) - len(shown):,} more; --json lists all"] if len(phases) > len(shown) else []
        )
        return [*death_lines(node), *(_line(phase, top) for phase in shown), *more]
    seconds = sum(phase.seconds for phase in phases)
    lowest = min((phase.peak_bytes for phase in phases if phase.seconds >= _LARGE_SHARE * seconds), default=0)
    if not node.track.marks and top < _STANDS_OUT_FACTOR * lowest:
        return []
    parts = []
    for phase in foremost(phases, _MOST_IN_A_LINE):
        details = ", ".join(filter(None, [which_visit(phase), growth_text(phase.growth_bytes, top, "net ")]))
        parts.append(f"{phase.name} {size(phase.peak_bytes)}" + (f" ({details})" if details else ""))
    return ["peaks: " + "; ".join(parts)]


def _notable(phases: Sequence[Phase]) -> list[Phase]:
    """Drops the brief phases that nobody marked, unless they hold the peak or much of the growth."""
    seconds, top = sum(each.seconds for each in phases), max((each.peak_bytes for each in phases), default=0)
    return [
        phase
        for phase in phases
        if phase.visits[0].source == "mark"
        or phase.seconds >= _LARGE_SHARE * seconds
        or abs(phase.growth_bytes) >= 2 * _LARGE_SHARE * top
        or phase.peak_bytes == top
    ]


def itemised(phases: Sequence[Phase], most: float = math.inf) -> Sequence[Phase]:
    """Makes a phase of each visit, to set beside the others, if all marks count the same thing."""
    if len(phases) == 1 and len(phases[0].visits) <= most and phases[0].visits[0].source == "mark":
        return [Phase(visit.label, (visit,)) for visit in phases[0].visits]
    return phases


def foremost(phases: Sequence[Phase], count: int) -> list[Phase]:
    """Picks the highest phase, the one that grew most, and then the longest, and keeps their order."""
    first = [
        max(phases, key=lambda phase: phase.peak_bytes),
        max(phases, key=lambda phase: phase.growth_bytes),
    ]
    ranked = map(id, (*first, *sorted(phases, key=lambda phase: -phase.seconds)))
    chosen = set(list(dict.fromkeys(ranked))[:count])
    return [phase for phase in phases if id(phase) in chosen]


def growth_text(growth_bytes: float, top_bytes: float, prefix: str = "") -> str:
    if abs(growth_bytes) < max(MIB, _LEAST_SHARE * top_bytes):
        return ""
    return f"{prefix}{'+' if growth_bytes > 0 else '-'}{size(abs(growth_bytes))}"


def which_visit(phase: Phase) -> str:
    """Where the peak was, if one visit stands out."""
    peaks = sorted(visit.peak_bytes for visit in phase.visits)
    if len(peaks) < 2 or peaks[-1] < _STANDS_OUT_FACTOR * peaks[-2]:
        return ""
    if phase.highest.label != phase.name:
        return f"in {named(phase.highest)}"
    return f"time {phase.visits.index(phase.highest) + 1:,} of {len(peaks):,}"


def death_lines(node: NodeDiagnosis) -> list[str]:
    times, kills = values(node.track.job, "time_s"), kill_rows(node.track)
    if not node.out_of_memory or not len(times):
        return []
    # What outlives the kill may go on to other phases.
    visit = visit_at(node.phases, float(times[kills[0]]) if kills else math.inf)
    if not visit:
        return []
    again = sum(each.label == visit.label for phase in node.phases for each in phase.visits) > 1
    began = "last began" if again else "began"
    return [f"it ran out of memory in {named(visit)}, which {began} {duration(visit.start_seconds)} in"]


def _line(phase: Phase, top_bytes: float) -> str:
    where, count = which_visit(phase), len(phase.visits)
    peak = f"peak {size(phase.peak_bytes)}" + (f" ({where})" if where else "")
    growth = growth_text(phase.growth_bytes, top_bytes, "net ") or "no net growth"
    times = f" ({count:,} times)" if count > 1 else ""
    return f"{phase.name}: {peak}, {growth}, in {duration(phase.seconds)}{times}"
