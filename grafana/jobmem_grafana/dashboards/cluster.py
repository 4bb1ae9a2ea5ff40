"""Which jobs need attention, and whether the monitoring itself works."""

from typing import Any

from jobmem_exporter.base import catalogue
from jobmem_grafana.config import Config
from jobmem_grafana.dashboards.job_tables import MOST_ROWS, RANGE, columns_now, columns_over_range, job_table
from jobmem_grafana.dashboards.page import chosen, page, variable
from jobmem_grafana.dashboards.panels import (
    BYTES,
    BYTES_PER_SECOND,
    COUNT,
    SECONDS,
    Column,
    graph,
    stat,
    table,
)
from jobmem_grafana.promql import ON_JOB, select

_USER = chosen("user")


def dashboard(config: Config) -> dict[str, Any]:
    now, past = columns_now(config), columns_over_range()
    growing = job_table(
        "Growing jobs",
        "Lasting growth of held memory, from the recording rules. Time to limit assumes that it continues.",
        now,
        ["Growth", "Time to limit", "Held", "Of limit"],
        _USER,
    )
    closest = job_table(
        "Closest to their limit",
        "Held memory as a share of the limit. Cache is left out: the kernel drops it before it kills.",
        now,
        ["Of limit", "Held", "Limit", "Time to limit"],
        _USER,
    )
    killed = job_table(
        "OOM kills",
        "Jobs seen in this period that have lost a process for lack of memory.",
        past,
        ["OOM kills", "Peak held", "Limit"],
        _USER,
        window=RANGE,
    )
    unused = job_table(
        "Most memory unused",
        "Requested but not held now. Check the job's peak before asking for less.",
        now,
        ["Unused", "Held", "Limit"],
        _USER,
    )
    totals = graph(
        "Requested against held",
        "Summed over the jobs that have a memory limit.",
        BYTES,
        {
            "Requested": f"sum({_of_users(catalogue.JOB_LIMIT.name)})",
            "Held": f"sum({_of_users(f'{catalogue.JOB_HELD.name} and {catalogue.JOB_LIMIT.name}')})",
        },
    )
    return page(
        config,
        "jobmem-cluster",
        "Cluster",
        "Jobs that leak, near their limit or were killed, and the health of the exporters.",
        [variable("user", "User", catalogue.JOB_INFO.name, many=True, everything=".*")],
        [
            _headlines(config),
            [growing],
            [_diagnosed()],
            [closest],
            [killed],
            [totals, unused],
            _health(config),
        ],
    )


def _of_users(expression: str) -> str:
    return f"{expression} and {ON_JOB} {select(catalogue.JOB_INFO, _USER)}"


def _headlines(config: Config) -> list[Any]:
    def jobs(expression: str) -> str:
        return f"count(count by (jobid) ({expression})) or vector(0)"

    near = f"{catalogue.JOB_HELD.name} / {catalogue.JOB_LIMIT.name} > {config.near_limit_above:g}"
    alerted = select("ALERTS", 'alertname="JobmemLimitForecast"', 'alertstate="firing"', _USER)
    return [
        stat(
            "Running jobs", "Each counts once.", COUNT, jobs(_of_users(f"{catalogue.JOB_RUNNING.name} == 1"))
        ),
        stat("Heading for their limit", "Jobs for which JobmemLimitForecast fires.", COUNT, jobs(alerted)),
        stat(
            "Near their limit",
            f"Jobs that hold more than {config.near_limit_above:.0%} of it on some node.",
            COUNT,
            jobs(_of_users(near)),
        ),
        stat(
            "Exporters up", "Nodes that answered the last scrape.", COUNT, f"sum({_up(config)})", "no targets"
        ),
    ]


def _diagnosed() -> Any:
    verdict = select(catalogue.SCAN_VERDICT, 'verdict="leak"', _USER)
    rate, to_limit = select(catalogue.SCAN_RATE, _USER), select(catalogue.SCAN_TO_LIMIT, _USER)
    # A leak of GPU memory or of files has a verdict but no rate.
    leaders = f"topk({MOST_ROWS}, {rate} or ignoring (verdict) 0 * {verdict})"
    return table(
        "Leaks diagnosed by jobmem scan",
        "The full diagnosis of running jobs. Empty unless `jobmem scan --listen` runs. "
        "A growth of 0 means that something other than held memory leaks.",
        ["jobid", "user", "run_id", "node"],
        [
            Column("Growth", BYTES_PER_SECOND, leaders),
            Column("Time to limit", SECONDS, f"{to_limit} and on (jobid, node) {leaders}"),
        ],
    )


def _up(config: Config) -> str:
    return f'up{{job="{config.scrape_job}"}}'


def _health(config: Config) -> list[Any]:
    failing = f'label_replace({_up(config)}, "source", "exporter", "", "") or {catalogue.SOURCE_SUCCESS.name}'
    return [
        table(
            "Exporters and sources failing",
            "Empty when all is well. Run `jobmem doctor` on a node listed here.",
            ["instance", "source"],
            [Column("Failing", "bool_yes_no", f"1 - (({failing}) == 0)")],
        ),
        graph(
            "Slowest read of each source",
            "Over all nodes. Reads must stay well below the scrape timeout.",
            "s",
            {"{{source}}": f"max by (source) ({catalogue.SOURCE_DURATION.name})"},
        ),
    ]
