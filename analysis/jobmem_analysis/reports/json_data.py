"""The report for programs: `report --json` and `Diagnosis.to_dict()`. Unknown is `None`, never 0."""

import json
from dataclasses import asdict, replace
from typing import Any

from jobmem_analysis.model.diagnosis import (
    Diagnosis,
    Explanation,
    Finding,
    Forecast,
    Holder,
    NodeDiagnosis,
    TaskDiagnosis,
)
from jobmem_analysis.model.gpu import GpuPeak
from jobmem_analysis.model.inspection.contents import Contents, Garbage, HeapTrend
from jobmem_analysis.model.peak import Peak
from jobmem_analysis.reports.job_data import job_data
from jobmem_analysis.reports.wording.statements import headline

SCHEMA = 1
_OF_HISTORY: tuple[str, ...] = (
    "pid",
    "type",
    "item_type",
    "origin",
    "package",
    "bound_items",
    "used_later",
    "used_at",
)
_OF_HISTORY += ("owner", "owner_type", "release", "bulk_type")


def as_data(diagnosis: Diagnosis) -> dict[str, Any]:
    task = diagnosis.tasks[0].task
    return {
        "schema": SCHEMA,
        "run_id": diagnosis.run.run_id,
        "job_id": task.label,
        "ending": task.ending,
        "headline": headline(diagnosis),
        **_node(diagnosis.worst),
        "recommended_bytes": diagnosis.recommended_bytes,
        **job_data(diagnosis),
        "tasks": list(map(_task, diagnosis.tasks)),
        "findings": list(map(_finding, diagnosis.findings)),
    }


def _task(judged: TaskDiagnosis) -> dict[str, Any]:
    task = judged.task
    return {
        "job_id": task.label,
        "array_index": task.array_index,
        "attempt": task.attempt,
        "name": task.name,
        "verdict": judged.verdict,
        "severity": judged.nodes[0].severity,
        "ending": task.ending,
        "exit_code": task.exit_code,
        "signal": task.signal,
        "refusal": task.refusal._asdict() | {"on_gpu": task.died_on_gpu} if task.refusal else None,
        "seconds": task.seconds,
        "time_limit_seconds": task.time_limit_seconds,
        "nodes": list(map(_node, judged.nodes)),
    }


def _node(node: NodeDiagnosis) -> dict[str, Any]:
    forecast = node.forecast or Forecast(None, None, None, None)
    return {
        "verdict": node.verdict,
        "severity": node.severity,
        "mechanism": node.mechanism,
        "rule": node.rule,
        "reason": node.reason,
        "least_visible_rate_per_second": node.least_visible_rate_per_second,
        "jump": asdict(node.jump) if node.jump else None,
        "progress": asdict(node.progress) if node.progress else None,
        "stacks": [asdict(stack) | {"frames": list(map(asdict, stack.frames))} for stack in node.stacks],
        "unread": list(map(asdict, node.unread)),
        "largest": list(map(_holder, node.largest)),
        "peak": _as_json(node.peak),
        "gpu": _as_json(node.gpu_peak),
        "retained": _as_json(node.retained),
        "node": node.track.node,
        "totals": node.track.totals,
        "no_request_because": node.need.unknown_because,
        "thrashing": asdict(node.thrashing) if node.thrashing else None,
        "peak_held_bytes": node.peak_held_bytes,
        "peak_cache_bytes": node.peak_cache_bytes,
        "limit_bytes": node.limit_bytes,
        "seconds_to_limit": forecast.seconds_to_limit,
        "seconds_to_limit_range": _pair(forecast.seconds_to_limit_range),
        "needed_bytes_range": _pair(forecast.needed_bytes_range),
        "threatens_limit": forecast.threatens_limit,
        "episodes": list(map(asdict, node.held.episodes)),
        "change_points": list(map(asdict, node.held.change_points)),
        "notes": list(node.notes),
    }


def _finding(finding: Finding) -> dict[str, Any]:
    growth, explanation = finding.growth, finding.explanation or Explanation()
    return {
        "resource": finding.resource,
        "verdict": finding.verdict,
        "job_id": finding.job_id,
        "node": finding.node,
        "onset_seconds": growth.onset_seconds,
        "rate_per_second": growth.rate_per_second,
        "rate_range": _pair(growth.rate_range),
        "amount": growth.amount,
        "change_points": list(map(asdict, growth.change_points)),
        "shape": growth.shape,
        "from_start": bool(growth.from_start),
        "copy_on_write": any(group.copy_on_write for group in finding.groups),
        "seconds_to_full": finding.seconds_to_full,
        "gpus": list(finding.gpus),
        "marks": asdict(finding.pace) if finding.pace else None,
        "advice": finding.advice,
        "guide": finding.guide,
        "processes": list(map(asdict, finding.processes)),
        "mechanism": explanation.mechanism,
        "holders": list(map(_holder, finding.holders)),
        "sites": list(map(asdict, explanation.sites)),
        "contents": _as_json(explanation.contents),
        "garbage": _as_json(explanation.garbage),
        "jvm_heap": _as_json(explanation.managed_heap),
        "pinning": _holder(explanation.pinning) if explanation.pinning else None,
        "level_tensor_bytes": explanation.level_tensor_bytes,
        "comes_with": finding.comes_with,
        "leaked_for_a_time": finding.leaked_for_a_time,
        "use": finding.use,
        "gap": explanation.gap,
        "kept": [asdict(each) | {"frames": list(map(asdict, each.frames))} for each in explanation.kept],
    }


def _holder(holder: Holder) -> dict[str, Any]:
    data = asdict(replace(holder, history=None))
    del data["history"]
    history = asdict(replace(holder.history, series={})) if holder.history else {}
    data |= {name: history.get(name) for name in _OF_HISTORY}
    return data | {name: list(history.get(name, ())) for name in ("sites", "put_at")}


def _as_json(seen: Contents | Garbage | GpuPeak | HeapTrend | Peak | None) -> dict[str, Any] | None:
    """Converts a dataclass to plain data, with lists for tuples, as it is when read back from JSON."""
    data: dict[str, Any] | None = json.loads(json.dumps(asdict(seen))) if seen else None
    return data


def _pair(pair: tuple[float, float] | None) -> list[float] | None:
    return list(map(float, pair)) if pair else None
