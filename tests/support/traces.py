"""The corpus, and the ways in which it is distorted to see whether verdicts hold."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import jobmem
from jobmem_analysis.model.run import Run, Task, Track

CORPUS = Path(__file__).parents[2] / "benchmarks" / "corpus"


@dataclass(frozen=True)
class Trace:
    name: str
    leaks: bool
    family: str
    seconds: np.ndarray
    values: np.ndarray


def run_of(seconds, values, ending="unknown", **columns):
    """A run with nothing but a curve of held bytes, as a log gives."""
    job = pd.DataFrame({"time_s": seconds, "held_bytes": values, **columns})
    return Run((Task((Track.of(job),), ending=ending),))


def diagnosed(seconds, values, ending="unknown", **columns):
    return jobmem.diagnose(run_of(seconds, values, ending, **columns))


def read_trace(path):
    return np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)


def corpus():
    with (CORPUS / "labels.csv").open() as file:
        return [
            Trace(
                Path(row["trace"]).stem,
                row["label"] == "leak",
                row["family"],
                *read_trace(CORPUS / "traces" / row["trace"]),
            )
            for row in csv.DictReader(file)
        ]


def twins():
    """Each leak with its fixed run."""
    named = {trace.name: trace for trace in corpus()}
    return [(trace, named[f"{name}_fixed"]) for name, trace in named.items() if f"{name}_fixed" in named]


def with_gap(seconds, values, start=0.5, end=0.65):
    kept = (seconds < start * seconds[-1]) | (seconds > end * seconds[-1])
    return seconds[kept], values[kept]


def with_shutdown(seconds, values, share=0.05):
    count = round(share * len(seconds))
    tail = seconds[-1] + np.median(np.diff(seconds)) * np.arange(1, count + 1)
    return np.append(seconds, tail), np.append(values, np.linspace(values[-1], 0, count + 1)[1:])


def cut(seconds, values, share=0.8):
    kept = seconds <= share * seconds[-1]
    return seconds[kept], values[kept]


DISTORTIONS = {
    "time x500, bytes x100": lambda seconds, values: (seconds * 500, values * 100),
    "every fifth sample": lambda seconds, values: (seconds[::5], values[::5]),
    "a gap of 15%": with_gap,
    "a shutdown tail": with_shutdown,
}
