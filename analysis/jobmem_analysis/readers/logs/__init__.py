"""Logs that other tools wrote, and tables already in memory."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from jobmem_analysis.model.run import Run
from jobmem_analysis.readers.logs import mprof
from jobmem_analysis.readers.logs.options import Options
from jobmem_analysis.readers.logs.table import frame_table, text_table
from jobmem_analysis.readers.logs.tasks import table_tasks
from jobmem_exporter.base.errors import InputError, NotFoundError
from jobmem_exporter.base.units import MIB, size

# A week of psrecord or prmon at one sample a second fits.
MAX_FILE_BYTES = 128 * MIB
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')


def read_log(
    path: Path,
    *,
    column: str | None = None,
    time_column: str | None = None,
    unit: str | None = None,
    time_unit: str | None = None,
    date_order: str | None = None,
    interval: str | None = None,
) -> Run:
    options = Options(column, time_column, unit, time_unit, date_order, interval)
    text = _read_text(path)
    try:
        if _JSON.match(text):
            options.refuse_all("a Prometheus response")
            return _read_matrix(text, path.name)
        if mprof.recognise(text):
            options.refuse_all("an mprof log")
            return Run(mprof.read_tasks(text), title=path.name)
        return Run(table_tasks(text_table(text), options), title=path.name)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_frame(
    data: "pd.DataFrame | pd.Series[Any]",
    *,
    column: str | None = None,
    time_column: str | None = None,
    unit: str | None = None,
    time_unit: str | None = None,
    date_order: str | None = None,
    interval: str | None = None,
) -> Run:
    options = Options(column, time_column, unit, time_unit, date_order, interval, in_python=True)
    return Run(table_tasks(frame_table(data), options), title=type(data).__name__)


def _read_text(path: Path) -> str:
    too_large = InputError(
        f"{path} is larger than {size(MAX_FILE_BYTES)}, the most that jobmem reads. "
        "Keep the header and every tenth line:  awk 'NR % 10 == 1' FILE > shorter.csv"
    )
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise too_large
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise NotFoundError(f"There is no file {path}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(text) > MAX_FILE_BYTES:
        raise too_large
    if "\0" in text[:1024]:
        raise InputError(
            f"{path} is binary or UTF-16, not a text log. Unpack it if it is compressed, "
            "or save it as CSV in UTF-8."
        )
    # A node that crashes can leave zeros where the last lines should be.
    text = text.rstrip("\0")
    if not text or text.isspace():
        raise InputError(f"{path} is empty. Check that the tool that wrote it ran, and record again.")
    return text


def _read_matrix(text: str, title: str) -> Run:
    from jobmem_analysis.readers.prometheus.matrix import run_from_matrix

    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"This is not one whole JSON document ({error}). Save the Prometheus response again; "
            "other logs must be tables."
        ) from None
    match document:
        case {"status": "error"}:
            raise InputError(f"Prometheus refused this query: {document.get('error')}")
        case (
            {"data": {"resultType": "matrix", "result": list(result)}}
            | {"resultType": "matrix", "result": list(result)}
            | ([{"values": _}, *_] as result)
        ):
            return run_from_matrix(result, title)
    raise InputError(
        "The only JSON that jobmem reads as a log is a Prometheus matrix. Save the response of "
        "/api/v1/query_range, or export the data as CSV."
    )
