"""Whether a change to a job fixed its leak, from a run before it and a run after it."""

from dataclasses import dataclass

from jobmem_analysis.model.columns import job_series, peak, values
from jobmem_analysis.model.comparison import Change, Outcome
from jobmem_analysis.model.diagnosis import HOST_MEMORY, Diagnosis, NodeDiagnosis, Resource
from jobmem_analysis.model.growth import Growth
from jobmem_analysis.results import Comparison
from jobmem_analysis.verdict.judge import judge
from jobmem_analysis.verdict.scale import BYTES, COUNT, GPU_BYTES, Scale

SCALES: dict[Resource, Scale] = {
    "memory": BYTES,
    "gpu": GPU_BYTES,
    "files": COUNT,
    "threads": COUNT,
    "processes": COUNT,
}
# Two runs of one program differ by less than this factor, as the load on their machines differs.
SAME_WITHIN = 4 / 3
# A run of this share of the leaking run's length is as good as long enough to clear the leak.
AS_LONG = 0.9
# For a shorter run, these multiples of its length are tried to find how long would be enough.
LONGER = (1, 1.5, 2, 3, 5, 10, 30, 100)


@dataclass(frozen=True)
class _Leak:
    resource: Resource
    node: NodeDiagnosis
    growth: Growth
    rate: float

    def rate_at(self, age: float) -> float | None:
        """Its rate had the run ended then, or `None` if it would not have shown yet."""
        job = self.node.track.job[self.node.track.job["time_s"] <= age]
        floor = values(job, "held_min_bytes") if self.resource == "memory" else None
        early = judge(
            values(job, "time_s"), job_series(job, self.resource), SCALES[self.resource], floor=floor
        )
        shows = early.verdict == "leak" and age > (self.growth.onset_seconds or 0)
        return early.rate_per_second if shows else None


def compare(before: Diagnosis, after: Diagnosis) -> Comparison:
    """Each resource is compared by its fastest leak in any task and on any node."""
    changes = tuple(filter(None, (_change(resource, before, after) for resource in SCALES)))
    outcomes = {change.outcome for change in changes} or {_without_leaks(before, after)}
    outcome: Outcome = "reduced"
    if "worse" in outcomes:
        outcome = "worse"
    elif "inconclusive" in outcomes:
        outcome = "inconclusive"
    elif len(outcomes) == 1:
        outcome = outcomes.pop()
    return Comparison(before, after, outcome, changes)


def _fastest_leak(diagnosis: Diagnosis, resource: Resource) -> _Leak | None:
    kinds = HOST_MEMORY if resource == "memory" else {resource}
    leaks = []
    for node in diagnosis.nodes:
        if found := [f.growth for f in node.findings if f.verdict == "leak" and f.resource in kinds]:
            leaks.append(
                _Leak(resource, node, found[0], sum(growth.rate_per_second or 0 for growth in found))
            )
    return max(leaks, key=lambda leak: leak.rate, default=None)


def _change(resource: Resource, before: Diagnosis, after: Diagnosis) -> Change | None:
    old, new = _fastest_leak(before, resource), _fastest_leak(after, resource)
    if old and new:
        rates = _at_the_same_age(old, new)
        return Change(resource, _by_ratio(*rates), *rates)
    leak = old or new
    if not leak:
        return None
    clean = after if old else before
    old_rate, new_rate = (leak.rate, None) if old else (None, leak.rate)
    nodes = [node for node in clean.nodes if peak(job_series(node.track.job, resource)) is not None]
    if not nodes:
        return Change(resource, "inconclusive", old_rate, new_rate, "unmeasured")
    if clean.verdict == "inconclusive":
        return Change(resource, "inconclusive", old_rate, new_rate, "verdict")
    watched = max(judged.task.seconds for judged in clean.tasks)
    if (needed := _seconds_to_show(leak, watched)) > watched:
        return Change(resource, "inconclusive", old_rate, new_rate, "short", needed)
    return Change(resource, "fixed" if old else "worse", old_rate, new_rate)


def _at_the_same_age(old: _Leak, new: _Leak) -> tuple[float, float]:
    """Their rates. An accelerating leak is faster in the longer run for that reason alone."""
    age = min(old.growth.end_seconds, new.growth.end_seconds)
    first, second = (
        (leak.growth.shape == "accelerating" and leak.rate_at(age)) or leak.rate for leak in (old, new)
    )
    return first, second


def _seconds_to_show(leak: _Leak, watched: float) -> float:
    """The least time, from `watched` up, at which the leaking run itself would have been called a leak."""
    for factor in LONGER:
        if factor * watched >= AS_LONG * leak.growth.end_seconds:
            break
        if leak.rate_at(factor * watched):
            return factor * watched
    return max(watched, AS_LONG * leak.growth.end_seconds)


def _without_leaks(before: Diagnosis, after: Diagnosis) -> Outcome:
    """Growth that levels off is compared by the peak that it reaches."""
    if after.verdict == "inconclusive":
        return "inconclusive"
    old, new = before.peak_held_bytes, after.peak_held_bytes
    outcome = _by_ratio(old, new) if old and new else "unchanged"
    larger = before if outcome == "reduced" else after
    return outcome if larger.verdict == "levelled-off" else "unchanged"


def _by_ratio(before: float, after: float) -> Outcome:
    if after > before * SAME_WITHIN:
        return "worse"
    return "reduced" if after * SAME_WITHIN < before else "unchanged"
