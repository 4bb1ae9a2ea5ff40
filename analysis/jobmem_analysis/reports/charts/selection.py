"""Which charts a diagnosis gets, and in what order."""

from jobmem_analysis.model.diagnosis import HOST_MEMORY, Diagnosis
from jobmem_analysis.reports.charts.memory import cache_chart, held_chart
from jobmem_analysis.reports.charts.model import Chart
from jobmem_analysis.reports.charts.parts import nodes_chart, roles_chart, tasks_chart
from jobmem_analysis.reports.charts.resources import finding_charts, gpu_charts


def charts_of(diagnosis: Diagnosis) -> list[Chart]:
    """The worst node in detail, then all nodes and tasks. The first chart shows what the verdict is about."""
    task, node = diagnosis.tasks[0].task, diagnosis.worst
    host = [held_chart(task, node), cache_chart(task, node), roles_chart(task, node.track)]
    gpus, others = gpu_charts(task, node), finding_charts(task, node)
    leading = node.findings[0].resource if node.findings else "memory"
    if leading in HOST_MEMORY:
        detail = [*host, *others, *gpus]
    else:
        detail = [*gpus, *host, *others] if leading == "gpu" else [*others, *host, *gpus]
    return [chart for chart in (*detail, nodes_chart(diagnosis.tasks[0]), tasks_chart(diagnosis)) if chart]
