"""Sorts a table's samples into tasks, nodes, processes and GPUs."""

from typing import Any

import pandas as pd

from jobmem_analysis.model.run import JOB_COLUMNS, Task, Track
from jobmem_analysis.readers.logs.options import Options
from jobmem_analysis.readers.logs.rounds import by_round, places_in_burst, process_rows
from jobmem_analysis.readers.logs.samples import Samples, read_samples
from jobmem_analysis.readers.logs.table import Table
from jobmem_exporter.base.errors import InputError

# Each is judged alone, which takes some milliseconds.
MAX_TRACKS = 2000


def table_tasks(table: Table, options: Options) -> tuple[Task, ...]:
    samples = read_samples(table, options)
    rows = samples.rows
    keys = [key for key in ("job_id", "attempt", "series") if key in rows]
    # These may just as well name the phases of one job, and then their rows never overlap in time.
    for key in ("task", "rank", "name"):
        if key in rows and not {"pid", "uuid"} & set(rows) and _overlap(rows, key):
            keys.append(key)
    tracks = rows.groupby(by, sort=False).ngroups if (by := [*keys, *{"node"} & set(rows)]) else 1
    if tracks > MAX_TRACKS:
        raise InputError(
            f"The table has {tracks:,} series, and jobmem reads at most {MAX_TRACKS:,}. Export fewer jobs."
        )
    return tuple(_task(labels, own, samples) for labels, own in _split(rows, keys))


def _overlap(rows: pd.DataFrame, key: str) -> bool:
    times = rows["time_s"].nunique()
    return len(rows[["time_s", key]].drop_duplicates()) > 1.2 * times or (key == "task" and "attempt" in rows)


def _split(rows: pd.DataFrame, keys: list[str]) -> list[tuple[dict[str, Any], pd.DataFrame]]:
    if not keys:
        return [({}, rows)]
    return [(dict(zip(keys, values, strict=True)), own) for values, own in rows.groupby(keys, sort=False)]


def _task(labels: dict[str, str], rows: pd.DataFrame, samples: Samples) -> Task:
    first = float(rows["time_s"].iloc[0])
    rows = rows.assign(time_s=(rows["time_s"] - first).round(6))
    nodes = _split(rows, ["node"] if "node" in rows else [])
    rank, attempt = labels.get("rank"), labels.get("attempt", "")
    return Task(
        tuple(_track(node.get("node") or None, own, samples) for node, own in nodes),
        job_id=labels.get("job_id") or None,
        attempt=int(attempt) if attempt.isdecimal() and len(attempt) < 6 else 0,
        name=labels.get("series") or labels.get("name") or (f"rank {rank}" if rank else None),
        ending="oom-kill" if "oom_kills" in rows and rows["oom_kills"].max() > 0 else "unknown",
        started_at=first if samples.unix else None,
    )


def _track(node: str | None, rows: pd.DataFrame, samples: Samples) -> Track:
    notes, processes, gpus = samples.notes, None, None
    measured = [name for name in JOB_COLUMNS[1:] if name in rows]
    distinct = (rows["time_s"].diff().iloc[1:] > 0).all()
    job = rows.set_index("time_s")[measured] if distinct else rows.groupby("time_s")[measured].max()
    if "pid" in rows:
        rows = by_round(rows, "pid", "held_bytes" if "held_bytes" in rows else "gpu_bytes")
        rows = rows.assign(
            **{key: pd.to_numeric(rows[key], errors="coerce") for key in {"pid", "rank"} & set(rows)}
        )
        processes = process_rows(rows if "name" in rows else rows.assign(name=None))
        added = [name for name in ("held_bytes", "gpu_bytes") if name in rows]
        job = job if rows["pid"].nunique() == 1 else rows.groupby("time_s")[added].sum(min_count=1)
    elif "held_bytes" not in rows:
        rows = rows if "uuid" in rows else rows.assign(uuid=places_in_burst(rows["time_s"]).astype(str))
        rows = by_round(rows, "uuid", "gpu_bytes")
        gpus, rounds = rows.rename(columns={"gpu_bytes": "used_bytes"}), rows.groupby("time_s")
        # A round that lacks a GPU would look like memory being freed.
        job = rounds[["gpu_bytes"]].sum()[rounds.size() >= rounds.size().median()]
    elif not distinct and len(rows.drop_duplicates(["time_s", "held_bytes"])) > 1.5 * len(job):
        notes += ("Many rows share a time but differ in size. The largest of each is used, not their sum.",)
    return Track.of(job.reset_index(), processes, gpus, node, totals=samples.totals, notes=notes)
