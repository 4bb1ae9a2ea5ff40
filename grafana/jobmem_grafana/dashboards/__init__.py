"""The dashboards, as the JSON that Grafana provisions."""

from typing import Any

from jobmem_grafana.config import Config
from jobmem_grafana.dashboards import cluster, job, node, runs, usage


def dashboards(config: Config) -> list[dict[str, Any]]:
    return [module.dashboard(config) for module in (cluster, job, runs, node, usage)]
