"""A scan's ranking as a table, JSON and CSV."""

import csv
import json
import shlex
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any, TextIO

from jobmem.scan.ranking import ScannedJob, ScannedNode
from jobmem_analysis.model.diagnosis import COUNTED
from jobmem_analysis.model.growth import WORST_FIRST
from jobmem_analysis.readers.prometheus.store import Period
from jobmem_exporter.base.text import aligned, counted, printable, spreadsheet_text
from jobmem_exporter.base.units import count_rate, duration, size, size_rate

FIELDS = (
    "job_id", "raw_job_id", "run_id", "user", "name", "cluster", "attempt", "verdict", "ending", "oom_killed",
    "started_at", "seconds", "nodes", "node", "resource", "rate_per_second", "peak_held_bytes", "limit_bytes",
    "seconds_to_limit", "threatens_limit",
)  # fmt: skip
_LONGEST_NAME = 24
_HEADING = ("JOB", "USER", "RUN OR NAME", "VERDICT", "ENDING", "GROWTH", "PEAK", "LIMIT", "LIMIT IN")


def as_record(job: ScannedJob) -> dict[str, Any]:
    task, attempt, worst = job.task, job.attempt, job.nodes[0]
    values = (
        task.label,
        task.job_id,
        attempt.label("run_id"),
        task.user,
        task.name,
        ",".join(value for _, value in attempt.first.cluster) or None,
        task.attempt,
        worst.verdict,
        task.ending,
        attempt.oom_killed,
        _timestamp(attempt.started_at),
        round(attempt.last_seen_at - attempt.started_at, 3),
        len({node.on_node.node for node in job.nodes}),
        worst.on_node.node,
        worst.resource,
        worst.rate_per_second,
        worst.peak_held_bytes,
        worst.limit_bytes,
        worst.seconds_to_limit,
        worst.threatens_limit,
    )
    return dict(zip(FIELDS, values, strict=True))


def _timestamp(unix_seconds: float) -> str:
    return datetime.fromtimestamp(unix_seconds, timezone.utc).isoformat(timespec="seconds")


def write_json(jobs: Sequence[ScannedJob], period: Period, stream: TextIO) -> None:
    span = {"since": _timestamp(period.start), "until": _timestamp(period.end)}
    json.dump({"schema": 1, **span, "jobs": [as_record(job) for job in jobs]}, stream, indent=2)
    stream.write("\n")


def write_csv(jobs: Sequence[ScannedJob], stream: TextIO) -> None:
    # Quotes keep a name in its cell even where the spreadsheet splits at semicolons.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(FIELDS)
    writer.writerows([_cell(value) for value in as_record(job).values()] for job in jobs)


def _cell(value: object) -> object:
    return spreadsheet_text(value) if isinstance(value, str) else value


def write_table(jobs: Sequence[ScannedJob], period: Period, top: int, url: str, stream: TextIO) -> None:
    counts = Counter(job.nodes[0].verdict for job in jobs)
    verdicts = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in WORST_FIRST if counts[verdict])
    lines = aligned([_HEADING, *map(_row, jobs[:top])])
    lines += ["", f"{counted(len(jobs), 'job')} in the last {duration(period.seconds)}: {verdicts}."]
    if len(jobs) > top:
        lines.append(f"These are the first {top}; --top, --csv or --json give more.")
    first = jobs[0].task.label or jobs[0].attempt.first.info["run_id"]
    lines.append(f"For one job in full: {shlex.join(['jobmem', 'report', first, '--prometheus', url])}")
    stream.writelines(f"{printable(line)}\n" for line in lines)


def _row(job: ScannedJob) -> list[str]:
    task, worst = job.task, job.nodes[0]
    name = job.attempt.label("run_id") or task.name or ""
    cells = [
        (task.label or "") + (f" (attempt {task.attempt})" if task.attempt else ""),
        task.user,
        name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}...",
        worst.verdict,
        None if task.ending == "unknown" else task.ending,
        _growth(worst),
        *(None if amount is None else size(amount) for amount in (worst.peak_held_bytes, worst.limit_bytes)),
        duration(worst.seconds_to_limit) if job.running and worst.seconds_to_limit is not None else None,
    ]
    return [cell or "-" for cell in cells]


def _growth(worst: ScannedNode) -> str | None:
    if worst.verdict != "leak" or worst.rate_per_second is None:
        return None
    if worst.resource in COUNTED:
        return f"{count_rate(worst.rate_per_second)} {worst.resource}"
    return size_rate(worst.rate_per_second) + (" GPU" if worst.resource == "gpu" else "")
