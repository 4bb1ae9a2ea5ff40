"""A run's tasks as a table, worst first."""

from typing import NamedTuple

from jobmem_analysis.model.diagnosis import Diagnosis, TaskDiagnosis
from jobmem_analysis.reports.wording.growth import rate_text
from jobmem_exporter.base.units import duration, size


class TaskRow(NamedTuple):
    task: str
    attempt: str
    verdict: str
    ending: str
    time: str
    peak: str
    growth: str
    node: str


def task_rows(diagnosis: Diagnosis) -> list[TaskRow]:
    return list(map(_row, diagnosis.tasks))


def _row(judged: TaskDiagnosis) -> TaskRow:
    task, node = judged.task, judged.nodes[0]
    leak = next((finding for finding in node.findings if finding.verdict == "leak"), None)
    return TaskRow(
        task.label or task.run_name or task.name or "-",
        str(task.attempt),
        judged.verdict,
        task.ending,
        duration(task.seconds),
        "-" if node.peak_held_bytes is None else size(node.peak_held_bytes),
        f"+{rate_text(leak.resource, leak.rate_per_second or 0)} {leak.resource}" if leak else "-",
        node.track.node or "-",
    )
