"""Tables with a row for each job and node."""

from collections.abc import Sequence
from typing import Any

from jobmem_exporter.base import catalogue
from jobmem_grafana.config import Config
from jobmem_grafana.dashboards.panels import BYTES, BYTES_PER_SECOND, COUNT, SECONDS, SHARE, Column, table
from jobmem_grafana.promql import ON_JOB, owned, select
from jobmem_grafana.rules import lasting_growth

LABELS = ("jobid", "user", "run_id", "job_name", "node")
RANGE = "$__range"
MOST_ROWS = 100
"""A table of a whole cluster's jobs would stall the browser."""


def columns_now(config: Config, *matchers: str) -> dict[str, Column]:
    held, limit = select(catalogue.JOB_HELD, *matchers), select(catalogue.JOB_LIMIT, *matchers)
    return _by_title(
        Column("Held", BYTES, held),
        Column("Limit", BYTES, limit),
        Column("Of limit", SHARE, f"{held} / {limit}"),
        Column("Unused", BYTES, f"{limit} - {held}"),
        Column("Cache", BYTES, select(catalogue.JOB_CACHE, *matchers)),
        Column("GPU", BYTES, f"sum without (uuid) ({select(catalogue.JOB_GPU, *matchers)})"),
        Column("Growth", BYTES_PER_SECOND, f"{select(lasting_growth.GROWTH, *matchers)} > 0"),
        Column("Time to limit", SECONDS, lasting_growth.seconds_to_limit(config, *matchers)),
    )


def columns_over_range(*matchers: str) -> dict[str, Column]:
    held, limit, kills = (
        f"max_over_time({select(metric, *matchers)}[{RANGE}])"
        for metric in (catalogue.JOB_HELD, catalogue.JOB_LIMIT, catalogue.JOB_OOM_KILLS)
    )
    return _by_title(
        Column("Peak held", BYTES, held),
        Column("Limit", BYTES, limit),
        Column("Peak of limit", SHARE, f"{held} / {limit}"),
        Column("OOM kills", COUNT, f"{kills} > 0"),
    )


def job_table(
    title: str,
    description: str,
    columns: dict[str, Column],
    shown: Sequence[str],
    *matchers: str,
    window: str = "",
) -> Any:
    """The jobs that lead in the first column shown. `matchers` select on the info series."""
    first, *others = (columns[name] for name in shown)
    leaders = f"topk({MOST_ROWS}, {owned(first.expression, *matchers, window=window)})"
    rest = [
        Column(column.title, column.unit, f"({column.expression})\n+ {ON_JOB} group_right () 0 * {leaders}")
        for column in others
    ]
    return table(title, description, LABELS, [Column(first.title, first.unit, leaders), *rest])


def _by_title(*columns: Column) -> dict[str, Column]:
    return {column.title: column for column in columns}
