"""The inspector's file, as an `Inspection`."""

from collections import defaultdict
from collections.abc import Iterable

from jobmem_analysis.model.inspection import Inspection
from jobmem_analysis.readers.recording.inspection.contents import read_contents, read_jvm_heaps
from jobmem_analysis.readers.recording.inspection.holders import read_holders
from jobmem_analysis.readers.recording.inspection.lines import Line
from jobmem_analysis.readers.recording.inspection.stacks import (
    read_endings,
    read_programs,
    read_stacks,
    read_unread,
)
from jobmem_exporter.recording.format import Record, seconds_of


def read_inspection(records: Iterable[Record]) -> Inspection:
    lines = _by_key(records)
    heap = read_holders(lines["heap"])
    return Inspection(
        programs=read_programs(lines["program"]),
        stacks=read_stacks(lines["stacks"]),
        endings=read_endings(lines["ended"]),
        unread=read_unread(lines["unread"]),
        holders=heap.holders,
        searches=heap.searches,
        loops=heap.loops,
        contents=read_contents(lines["contents"]),
        jvm_heaps=read_jvm_heaps(lines["jvm"]),
    )


def _by_key(records: Iterable[Record]) -> defaultdict[str, list[Line]]:
    """In the order in which they were written."""
    lines = defaultdict(list)
    for record in records:
        if type(pid := record.get("pid")) is int:
            for key, data in record.items():
                if type(data) is dict:
                    lines[key].append(Line(seconds_of(record), pid, data))
    return lines
