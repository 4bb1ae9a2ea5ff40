"""`report --csv`: the samples of every task and node, for a spreadsheet or a plot of one's own."""

import csv
from typing import TextIO

import numpy as np
import pandas as pd

from jobmem_analysis.model.diagnosis import Diagnosis, NodeDiagnosis
from jobmem_exporter.base.text import spreadsheet_text

_FRACTIONAL = ("time_s", "cpu_seconds", "pressure_seconds")


def write_series(diagnosis: Diagnosis, stream: TextIO) -> None:
    """The columns of `Run.job`, and the phase. What is unknown is left empty."""
    nodes = {node.track: node for node in diagnosis.nodes}
    phases = [_phase_labels(nodes[track]) for task in diagnosis.run.tasks for track in task.tracks]
    frame = diagnosis.run.job.assign(phase=np.concatenate(phases))
    for name, column in frame.items():
        if name in ("job_id", "node", "phase"):
            frame[name] = column.map({text: spreadsheet_text(text) for text in column.dropna().unique()})
        elif name not in _FRACTIONAL:
            frame[name] = column.round().astype("Int64")
    # Quotes keep a name in its cell even where the spreadsheet splits at semicolons.
    frame.round(3).to_csv(stream, index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def _phase_labels(node: NodeDiagnosis) -> "pd.Series[str]":
    visits = sorted(
        (visit for phase in node.phases for visit in phase.visits),
        key=lambda visit: (visit.start_seconds, visit.end_seconds),
    )
    labels = pd.Series([None, *(visit.label for visit in visits)], dtype=object)
    starts = [visit.start_seconds for visit in visits]
    return labels.iloc[np.searchsorted(starts, node.track.job["time_s"], side="right")]
