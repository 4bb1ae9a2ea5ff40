"""Finds the table in a text file: its separator, its header and its rows. Cells stay text."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pandas as pd

from jobmem_analysis.readers.logs.units import BYTES, SECONDS
from jobmem_exporter.base.errors import InputError

# The header is looked for among this many lines, and the rows below it confirm the choice.
HEAD_LINES = 100
MAX_COLUMNS = 2000
# These bound the memory for parsing a file of very short lines or cells.
MAX_LINES, MAX_CELLS = 2_000_000, 20_000_000
# In order of preference, as a comma in a file of semicolons is a decimal mark.
SEPARATORS = ("\t", ";", ",", "|", " ")

_VALUE = re.compile(r"[-+]?[.,]?\d[\d\s.,:/+TZeE-]*[^\W\d]{0,9}\s?%?|.{0,24}\d:\d\d.{0,24}")
# Spaces that lie within one cell: "Real (MB)", "12 MiB", a date and its time, and psrecord's headings.
_SPACES = re.compile(
    r"  +|(?<!Elapsed)(?<!Read)(?<!Write)(?<!-\d\d)(?<!/\d\d)(?<!/\d{4}) (?![(\[]|[kKMGT]i?B\b)"
)
_COMMENT = re.compile(r"^ *#* *", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Table:
    cells: pd.DataFrame
    """The columns have distinct names. In a file's table, the index holds line numbers."""
    separator: str | None = None
    """`None` if it was never a file."""
    notes: tuple[str, ...] = ()

    def place(self, row: Any) -> str:
        return f"line {row}" if self.separator else f"row {row}"


def frame_table(data: "pd.DataFrame | pd.Series[Any]") -> Table:
    if isinstance(data, pd.Series):
        data = data.to_frame("bytes" if data.name is None else data.name)
    if data.empty:
        raise InputError("The table is empty. It needs a row for each sample.")
    names = [str(name) for name in (*data.index.names, *data.columns)]
    if data.index.names == [None]:
        names[0] = "row" if pd.api.types.is_integer_dtype(data.index) and data.shape[1] > 1 else "index"
    flat = pd.concat([data.index.to_frame(index=False), data.reset_index(drop=True)], axis="columns")
    # set_index(drop=False) leaves the same column twice.
    twice = [at for at in range(data.index.nlevels) if names[at] in names[data.index.nlevels :]]
    kept = [at for at in range(len(names)) if at not in twice]
    return Table(flat.iloc[:, kept].set_axis(_distinct([names[at] for at in kept]), axis="columns"))


def text_table(text: str) -> Table:
    head = list(islice(io.StringIO(text[:2_000_000]), HEAD_LINES))
    found = [(*_find_header(head, separator), separator) for separator in SEPARATORS]
    support, start, names, separator = max(found, key=lambda candidate: candidate[0])
    if not support:
        raise InputError(_no_table(head))
    lines = text.count("\n")
    if len(names) > MAX_COLUMNS or lines > MAX_LINES or len(names) * lines > MAX_CELLS:
        raise InputError(
            f"The table has more than {MAX_COLUMNS:,} columns, {MAX_LINES:,} lines or {MAX_CELLS:,} cells, "
            "the most that jobmem reads. Export fewer series, or a longer interval."
        )
    return _read_rows(text[sum(map(len, head[:start])) :], start, _distinct(names), separator)


def _reader(text: str, separator: str) -> Any:
    if separator == " ":
        text, separator = _SPACES.sub("\t", _COMMENT.sub("", text.replace("\xa0", " "))), "\t"
    lines = (match[0] for match in re.finditer(r".*\n|.+", text))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _split(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(_reader(line, separator), [])]
    except csv.Error:
        return []


def _is_data(cells: list[str]) -> bool:
    return any(len(cell) < 64 and _VALUE.fullmatch(cell) for cell in cells)


def _find_header(head: list[str], separator: str) -> tuple[int, int, list[str]]:
    """The row of names with the most rows of data beneath it: how many, where they start, and the names."""
    best: tuple[int, int, list[str]] = (0, 0, [])
    header: list[str] = []
    names: list[str] = []
    support = start = 0
    for number, line in enumerate(head, 1):
        cells = _split(line, separator)
        filled = [cell for cell in cells if cell.strip("-:")]
        # A Grafana export may name its series by number, such as job IDs.
        named = len(filled) >= 2 and (not _is_data(filled) or filled[0].lower() == "time")
        if cells == header or not filled:
            continue
        if header and not support and _is_units(filled):
            units = [cell.strip("()[]-") for cell in cells] + [""] * len(names)
            names = [f"{name} ({unit})" if unit else name for name, unit in zip(names, units, strict=False)]
            start = number
        elif named and (len(cells) >= len(header) or support < 2):
            header, names, support, start = cells, [cells[0].lstrip("# "), *cells[1:]], 0, number
        elif len(cells) >= 2 and _is_data(filled) and header and not any(cells[len(header) :]):
            if separator == " " and sum(map(bool, cells)) != sum(map(bool, header)):
                continue  # Nothing tells which cell is missing.
            support += 1
            best = max(best, (support, start, names))
    return best


def _is_units(filled: list[str]) -> bool:
    return all(cell.strip("()[]").lower() in {*BYTES, *SECONDS, "%", "count", "utc"} for cell in filled)


def _no_table(head: list[str]) -> str:
    if not any(_is_data(_split(line, separator)) for line in head for separator in SEPARATORS):
        return "There are no rows of numbers. A log needs a header, then a time and a size on each line."
    return (
        "No header matches the rows. Put a line above them that names every column, such as "
        "'time_s,memory_bytes' or nvidia-smi's 'timestamp, memory.used [MiB]', and quote any number "
        "that holds the separator."
    )


def _distinct(names: list[str]) -> list[str]:
    return [
        name if name and name not in names[:at] else f"{name} #{at + 1}".strip()
        for at, name in enumerate(names)
    ]


def _read_rows(body: str, start: int, names: list[str], separator: str) -> Table:
    notes = []
    whole, _, last = body.rpartition("\n")
    if last.strip() and is_cut(
        _split(last, separator), _split(whole.rstrip().rpartition("\n")[2], separator)
    ):
        body = whole
        notes.append("The last line of the log seems cut short, so it is left out.")
    width, reader = len(names), _reader(body, separator)
    rows, lines, too_wide, line = [], [], [], start
    try:
        for cells in reader:
            first, line = line + 1, start + reader.line_num
            if line - first > 2 and any(cell.count(separator) > 2 for cell in cells):
                raise csv.Error("a quote is not closed")
            if len(cells) > width and "".join(cells[width:]).strip():
                too_wide.append(line)
            elif len(cells) > 1:
                rows.append(tuple(cells[:width]) + ("",) * (width - len(cells)))
                lines.append(line)
    except csv.Error as error:
        raise InputError(f"Cannot read the rows near line {line}: {error}. Correct or remove it.") from None
    if too_wide:
        problem = f"Line {too_wide[0]} has more cells than the header"
        if len(too_wide) > len(rows) / 10:
            raise InputError(f"{problem}. Name every column, and quote any number that holds the separator.")
        notes.append(f"{problem}. Such lines are left out ({len(too_wide):,} in all).")
    return Table(pd.DataFrame(rows, index=lines, columns=names, dtype=object), separator, tuple(notes))


def is_cut(last: list[str], before: list[str]) -> bool:
    """Whether a last line with no line end is only the beginning of a line like the one before it."""
    if len(last) != len(before) or not last:
        return len(last) < len(before)
    cut, whole = (_shape(cells[-1]) for cells in (last, before))
    return "0" in whole and cut != whole and (whole.startswith(cut) or (whole[-1] == "a" and cut[-1] != "a"))


def _shape(cell: str) -> str:
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d", "0", re.sub(r"(?<=[.,])\d+(?![\d.,])", "0", cell)))
