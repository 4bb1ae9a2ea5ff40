"""Real nf-core task runs: the folder `eager` of dos-group/k-Segments-traces (Bader and others, 2023).

The data has no licence, so it is not in this repository. It records no exit statuses.
"""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jobmem_exporter.base.units import MIB


@dataclass(frozen=True)
class PipelineRun:
    step: str
    """The pipeline's step, such as `bwa`. Its runs are one program on different inputs."""
    name: str
    seconds: np.ndarray
    values: np.ndarray
    limit_bytes: int | None
    started_at: np.datetime64 | None = None


def pipeline_runs(folder):
    """Every run that has a sample, ordered by step and name."""
    runs = map(_read, sorted(Path(folder).glob("*/*_memory.csv")))
    return [run for run in runs if len(run.seconds)]


def _read(path):
    name, samples = path.name.removesuffix("_memory.csv"), _rows(path)
    times = np.array([row["_time"].removesuffix("Z") for row in samples], "datetime64[ns]")
    order = np.argsort(times, kind="stable")
    seconds = (times[order] - times[order][:1]) / np.timedelta64(1, "s")
    values = np.array([row["_value"] for row in samples], float)[order] * MIB
    facts = {row["_field"]: row["_value"] for row in _rows(path.with_name(f"{name}_metadata.csv"))}
    limit_bytes = int(facts.get("max_mem", 0)) or None
    return PipelineRun(path.parent.name, name, seconds, values, limit_bytes, min(times, default=None))


def _rows(path):
    """InfluxDB's annotated CSV."""
    with path.open() as file:
        return list(csv.DictReader(line for line in file if line.startswith(",")))
