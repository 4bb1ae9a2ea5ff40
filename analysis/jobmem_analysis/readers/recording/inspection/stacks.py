"""The inspector's own lines: what each process is, its stacks, its end, and why it could not be read."""

from typing import Any, get_args

from jobmem_analysis.model.inspection.stacks import (
    Ended,
    Frame,
    Language,
    Obstacle,
    Origin,
    Program,
    StackSample,
    Unread,
)
from jobmem_analysis.readers.recording.inspection.lines import Line, number, parsed, text


def read_programs(lines: list[Line]) -> tuple[Program, ...]:
    """A process's last line counts, as it may have imported more, or have become another program."""
    return tuple({program.pid: program for program in parsed(lines, _program)}.values())


def read_stacks(lines: list[Line]) -> tuple[StackSample, ...]:
    frames: dict[int, Frame] = {}

    def samples(line: Line) -> list[StackSample]:
        frames.update({int(key): _frame(*fields) for key, fields in line.data["frames"].items()})
        # A frame is spelled out once, perhaps in a line that was lost.
        whole = [fields for fields in line.data["samples"] if fields[0] and frames.keys() >= set(fields[0])]
        return [_sample(line.pid, tuple(frames[key] for key in keys), *rest) for keys, *rest in whole]

    found = [sample for each in parsed(lines, samples) for sample in each]
    return tuple(sorted(found, key=lambda sample: sample.time_s))


def read_endings(lines: list[Line]) -> tuple[Ended, ...]:
    def ending(line: Line) -> Ended:
        pressed = None if line.data["pressed"] is None else bool(line.data["pressed"])
        return Ended(line.time_s, line.pid, number(line.data["resident_bytes"]), pressed)

    return tuple(parsed(lines, ending))


def read_unread(lines: list[Line]) -> tuple[Unread, ...]:
    def unread(line: Line) -> Unread:
        reason = _one_of(Obstacle, line.data["reason"])
        return Unread(line.time_s, line.pid, reason, _optional_text(line.data.get("detail")))

    return tuple(parsed(lines, unread))


def _program(line: Line) -> Program:
    data = line.data
    libraries = tuple((text(name), _optional_text(each)) for name, each in data.get("libraries", {}).items())
    version, script = _optional_text(data.get("version")), _optional_text(data.get("script"))
    return Program(line.pid, _one_of(Language, data["language"]), version, script, libraries)


def _frame(file: Any, line: Any, function: Any, origin: Any, package: Any, in_loop: Any) -> Frame:
    line = None if line is None else int(number(line))
    return Frame(
        text(file), line, text(function), _one_of(Origin, origin), _optional_text(package), bool(in_loop)
    )


def _sample(pid: int, frames: tuple[Frame, ...], main: Any, *counts: Any) -> StackSample:
    time_s, until_s, readings, running, grown_bytes, top_bytes = map(number, counts[:6])
    if not 0 <= running <= readings or readings < 1 or not 0 <= time_s <= until_s:
        raise ValueError(counts)
    rising_s = None if counts[6] is None else number(counts[6])
    return StackSample(
        time_s,
        until_s,
        pid,
        frames,
        int(readings),
        int(running),
        grown_bytes,
        bool(main),
        top_bytes,
        rising_s,
    )


def _one_of(kind: Any, value: Any) -> Any:
    if value not in get_args(kind):
        raise ValueError(value)
    return value


def _optional_text(value: Any) -> str | None:
    return None if value is None else text(value)
