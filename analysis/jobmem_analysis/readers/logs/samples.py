"""A table's rows as numbers under our own column names, with a note on whatever had to be left out."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jobmem_analysis.model.run import TotalsSource
from jobmem_analysis.readers.logs import tools
from jobmem_analysis.readers.logs.columns import KINDS, find, has_sizes, measured_columns, time_columns, words
from jobmem_analysis.readers.logs.numbers import quantities
from jobmem_analysis.readers.logs.options import Options
from jobmem_analysis.readers.logs.sizes import read_sizes
from jobmem_analysis.readers.logs.table import Table
from jobmem_analysis.readers.logs.times import DAY, read_times
from jobmem_exporter.base.errors import InputError

# A longer log has a stray time in it, or the wrong unit.
MAX_SECONDS = 5 * 365 * DAY
# Beyond this share of unreadable cells, the column is misunderstood rather than blemished.
MAX_UNREADABLE_SHARE = 0.25

_LABELS = {
    "task": ("task",),
    "job_id": ("job id", "jobid", "job", "run id", "run"),
    "attempt": ("attempt",),
    "node": ("node", "hostname", "host", "instance"),
    "series": ("series", "container", "pod", "metric"),
    "pid": ("pid",),
    "rank": ("rank",),
    "role": ("role",),
    "name": ("name", "gpu name", "process name", "process", "command", "comm"),
    "uuid": ("uuid", "gpu uuid", "pci bus id", "gpu index", "gpu id", "gpu", "index"),
}
_BLANK = re.compile(r"\W*(|n/?a|nan|nat|null|none|undefined|no data|not supported|<na>)\W*", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Samples:
    rows: pd.DataFrame
    """In time order. It has `time_s`, the measurements, and any of the labels that the table has."""
    unix: bool
    totals: TotalsSource
    notes: tuple[str, ...]


def read_samples(table: Table, options: Options) -> Samples:
    tool = tools.recognise(table)
    if options.time_column is None and tool.time_column:
        options = replace(
            options, time_column=tool.time_column, time_unit=options.time_unit or tool.time_unit
        )
    clock = time_columns(table, options)
    # A tool run in a loop prints its header each time.
    table = replace(table, cells=table.cells[table.cells[clock[0]].astype(object) != clock[0]])
    labels = {
        label: name for label, names in _LABELS.items() if (name := find(table, *names)) and name not in clock
    }
    if options.column is None and tool.columns:
        columns = tool.columns
    else:
        columns = measured_columns(
            table, options, [*clock, *labels.values(), *["row"] * (not table.separator)]
        )
    times = read_times(table, clock, options)
    rows, notes = pd.DataFrame({"time_s": times.seconds}), [*table.notes, *times.notes]
    main = next(iter(columns))
    for field, name in columns.items():
        if field.endswith("_bytes"):
            given = options.unit if field == main or not has_sizes(table, name) else None
            rows[field], remarks = read_sizes(table, name, options, given or tool.unit)
            notes += remarks if field == main else []
        else:
            rows[field] = quantities(table, name).numbers.replace([np.inf, -np.inf], np.nan)
    notes += _unreadable(
        table, clock[-1], rows["time_s"][rows[main].notna()], "time", options.spell("time_column", "NAME")
    )
    notes += _unreadable(
        table, columns[main], rows[main][rows["time_s"].notna()], "size", options.spell("column", "NAME")
    )
    if main == "anon_bytes":
        rows["held_bytes"] = rows[[kind for kind in KINDS if kind in rows]].sum(axis="columns")
    elif "swap_bytes" in rows and columns is tool.columns:
        rows["held_bytes"] += rows.pop("swap_bytes").fillna(0)
    if "held_bytes" not in rows and (total := find(table, "memory total", "total bytes")):
        rows["total_bytes"] = read_sizes(table, total, options, options.unit)[0]
    for label, name in labels.items():
        rows[label] = table.cells[name].astype(object).map(_label)
    rows = rows.dropna(subset=["time_s", main]).sort_values("time_s", kind="stable")
    _check_span(rows["time_s"], table, columns[main], options)
    return Samples(rows, times.unix, _totals(columns[main], rows), tuple(notes))


def _label(cell: object) -> str:
    return "" if cell is None or cell is pd.NA or cell != cell else str(cell).strip().removesuffix(".0")


def _unreadable(table: Table, name: str, values: "pd.Series[float]", what: str, option: str) -> list[str]:
    cells = table.cells[name][values.index[values.isna()]]
    bad = cells[[not _BLANK.fullmatch(str(cell)[:64]) for cell in cells]] if len(cells) else cells
    if bad.empty:
        return []
    example = str(bad.iloc[0]).strip()[:40]
    problem = f"In column {name!r}, {table.place(bad.index[0])}, {example!r} is not a {what}"
    if len(bad) > max(1, MAX_UNREADABLE_SHARE * len(values)) or not values.count():
        raise InputError(f"{problem}. Correct such cells, or choose another column with {option}.")
    return [f"{problem}. Such rows are left out ({len(bad):,} in all)."]


def _check_span(seconds: "pd.Series[float]", table: Table, name: str, options: Options) -> None:
    if seconds.empty:
        raise InputError(
            f"No row has both a time and a size in column {name!r}. Choose other columns with "
            f"{options.spell('time_column', 'NAME')} and {options.spell('column', 'NAME')}."
        )
    if seconds.iloc[-1] - seconds.iloc[0] > MAX_SECONDS:
        raise InputError(
            f"More than five years lie between {table.place(seconds.index[0])} and "
            f"{table.place(seconds.index[-1])}. "
            f"Remove the stray row, or give the unit, as in {options.spell('time_unit', 'ms')}."
        )


def _totals(name: str, rows: pd.DataFrame) -> TotalsSource:
    if "pss" in words(name):
        return "processes"
    resident = {"rss", "vmrss", "maxrss", "resident", "real"} & set(words(name))
    alone = "processes" in rows and rows["processes"].max() == 1
    return "summed-rss" if resident and not alone else "unknown"
