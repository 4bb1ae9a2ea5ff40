"""What a diagnosis means for the job's memory request, in words."""

import math

from jobmem_analysis.model.diagnosis import MARGIN_BYTES, MARGIN_SHARE, Diagnosis, Forecast
from jobmem_analysis.model.run import Task
from jobmem_exporter.base.units import GIB, MIB, duration, size


def mem_option(size_bytes: int) -> str:
    return f"--mem={size_bytes // GIB}G" if size_bytes % GIB == 0 else f"--mem={size_bytes // MIB}M"


def memory_lines(diagnosis: Diagnosis) -> list[str]:
    node, task = diagnosis.worst, diagnosis.tasks[0].task
    if node.peak_held_bytes is None:
        return []
    peak = f"peak {size(node.peak_held_bytes)} held"
    if node.forecast:
        return _forecast_lines(node.forecast, task, node.limit_bytes) or [
            f"{peak}; no limit is known to forecast against"
        ]
    if task.ending == "oom-kill":
        needs = f"it needs more than {size(max(node.limit_bytes or 0, node.peak_held_bytes))}"
        if not node.limit_bytes:
            return [f"the machine ran out of memory; {needs}"]
        if node.verdict == "leak":  # of something other than host memory
            return [needs]
        if node.verdict == "inconclusive":
            return [f"{needs}: most likely the request is too small"]
        return [f"not a leak: the request is too small, and {needs}"]
    if diagnosis.recommended_bytes is None:
        return [peak]
    nodes = [node for task in diagnosis.tasks for node in task.nodes]
    if len(nodes) > 1:
        peak = f"peak {size(max(node.peak_held_bytes or 0 for node in nodes))} held on any node"
    so_far = " so far" if task.ending in ("running", "cancelled", "timeout") else ""
    margin = f"peak + {MARGIN_SHARE:.0%} + {size(MARGIN_BYTES)}"
    return [f"{peak}{so_far}; ask for {mem_option(diagnosis.recommended_bytes)} ({margin})"]


def _forecast_lines(forecast: Forecast, task: Task, limit_bytes: int | None) -> list[str]:
    lines = []
    if (
        limit_bytes
        and forecast.seconds_to_limit_range
        and (forecast.seconds_to_limit or task.ending != "oom-kill")
    ):
        soonest, latest = map(duration, forecast.seconds_to_limit_range)
        when = f"about {soonest}" if soonest == latest else f"{soonest} to {latest}"
        order = {True: ", before its time limit", False: ", after its time limit", None: ""}[
            forecast.threatens_limit
        ]
        if task.ending == "running":
            lines.append(f"if this continues, it reaches its {size(limit_bytes)} limit in {when}{order}")
        else:
            lines.append(
                f"had this gone on, it would have met its {size(limit_bytes)} limit {when} later{order}"
            )
    if forecast.needed_bytes_range and task.time_limit_seconds:
        least, most = map(size, forecast.needed_bytes_range)
        needs = f"about {least}" if least == most else f"{least} to {most}"
        instead = ": fix the leak instead" if forecast.threatens_limit else ""
        # Schedulers grant whole minutes, and the recording starts a moment into the first.
        granted = duration(math.ceil(task.time_limit_seconds / 60) * 60)
        lines.append(f"if this continues, the full {granted} needs {needs}{instead}")
    elif task.ending == "oom-kill":
        needs = f"it needs more than {size(limit_bytes)}" if limit_bytes else "the machine ran out of memory"
        lines.append(f"{needs}, and if this continues a larger request only delays the kill")
    return lines
