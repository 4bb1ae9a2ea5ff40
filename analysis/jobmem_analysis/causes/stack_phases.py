"""Phases with no edit to the job: the calls that its main thread stays in."""

import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

from jobmem_analysis.model.inspection.stacks import Frame, StackSample
from jobmem_analysis.model.run import Track

IMPORTS = "imports"
# What a framework's functions are to their user, by package and by the end of the function's name or file.
_FRAMEWORK_PHASES = {
    "transformers": {
        "train": "train",
        "evaluate": "evaluate",
        "predict": "predict",
        "_save_checkpoint": "save checkpoint",
        "from_pretrained": "load model",
    },
    "lightning": {
        "fit": "train",
        "evaluation_loop.py": "evaluate",
        "predict": "predict",
        "save_checkpoint": "save checkpoint",
    },
    "keras": {"fit": "train", "evaluate": "evaluate", "predict": "predict"},
}
_PACKAGE_ALIASES = {"pytorch_lightning": "lightning", "tf_keras": "keras"}
# These are called for each batch or only pass a call on, so neither they nor their callees are phases.
_STEPS = frozenset({"forward", "backward", "step", "__getitem__", "__next__", "__iter__", "compute_loss"})
_WRAPPERS = frozenset({"wrapper", "wrapped", "inner", "decorated"})
# A call that usually lasts for less than this is a step of its caller's loop.
_LEAST_SECONDS, _LEAST_READINGS = 1.5, 2
# A function that takes more of the job than this is split into those that it calls.
_DOMINANT_SHARE = 0.5


class Stretch(NamedTuple):
    start: float
    end: float
    name: str


class _Call(NamedTuple):
    name: str
    certain: bool = False
    """A phase however short it is."""


class _Seen(NamedTuple):
    start: float
    end: float
    readings: int
    calls: tuple[_Call, ...]


def stack_stretches(track: Track) -> list[Stretch]:
    """In time order. Programs that run one after another, as in a batch script, each give their own."""
    stretches: list[Stretch] = []
    leaders = _leaders(track)
    for samples in leaders:
        seen, script = _timeline(samples), _script(samples)
        names = _names(seen, 0, script, seen[-1].end - seen[0].start)
        for name, group in groupby(zip(names, seen, strict=True), key=lambda pair: pair[0]):
            parts = [part for _, part in group]
            qualified = f"{script} {name}" if len(leaders) > 1 and name not in (script, IMPORTS) else name
            stretches.append(Stretch(parts[0].start, parts[-1].end, qualified))
    return stretches


def _leaders(track: Track) -> list[list[StackSample]]:
    """At each time one process leads: a notebook's kernel, else a main process, else the longest-lived."""
    by_pid: dict[int, list[StackSample]] = {}
    for sample in track.inspection.stacks if track.inspection else ():
        if sample.main_thread:
            by_pid.setdefault(sample.pid, []).append(sample)
    if not by_pid:
        return []
    roles = track.processes.drop_duplicates("process", keep="last")
    workers = set(roles["pid"][roles["role"] == "worker"])

    def precedence(samples: list[StackSample]) -> tuple[bool, bool, float]:
        in_cells = any(
            _is_cell(frame) for sample in samples[:: len(samples) // 50 + 1] for frame in sample.frames
        )
        return not in_cells, samples[0].pid in workers, samples[0].time_s - samples[-1].until_s

    chosen: list[list[StackSample]] = []
    in_users_code = [own for own in by_pid.values() if any(_has_users_code(sample) for sample in own)]
    for own in sorted(in_users_code, key=precedence):
        apart = all(
            own[-1].until_s <= other[0].time_s or other[-1].until_s <= own[0].time_s for other in chosen
        )
        if apart and not (chosen and own[0].pid in workers):
            chosen.append(own)
    return sorted(chosen, key=lambda own: own[0].time_s)


def _has_users_code(sample: StackSample) -> bool:
    return any(frame.origin == "user" for frame in sample.frames)


def _script(samples: list[StackSample]) -> str:
    frame = next(frame for sample in samples for frame in sample.frames if frame.origin == "user")
    return "between cells" if _is_cell(frame) else os.path.basename(frame.file)


def _timeline(samples: list[StackSample]) -> list[_Seen]:
    """Each stack stands until the next. A change is put midway between the two readings that show it."""
    starts = [samples[0].time_s]
    for before, after in pairwise(samples):
        starts.append(max(starts[-1], (min(before.until_s, after.time_s) + after.time_s) / 2))
    ends = [*starts[1:], max(sample.until_s for sample in samples)]
    return [
        _Seen(start, end, sample.readings, _calls(sample.frames))
        for start, end, sample in zip(starts, ends, samples, strict=True)
    ]


def _is_cell(frame: Frame) -> bool:
    return frame.origin == "user" and frame.file.lstrip("<").lower().startswith(("cell ", "notebook cell"))


@lru_cache(maxsize=4096)
def _calls(frames: tuple[Frame, ...]) -> tuple[_Call, ...]:
    """The frames that could name a phase, outermost first."""
    if cell := next(filter(_is_cell, frames), None):
        return (_Call(cell.file.strip("<>"), certain=True),)
    calls: list[_Call] = []
    for caller, frame in zip((None, *frames), frames, strict=False):
        function = frame.function.rpartition(".")[2]
        if frame.file.startswith("<frozen importlib"):
            return tuple(calls) or (_Call(IMPORTS, certain=True),)
        if function in _STEPS or function.endswith("_step"):
            break
        package = _PACKAGE_ALIASES.get(frame.package or "", frame.package or "")
        known = _FRAMEWORK_PHASES.get(package, {})
        called_by_user = frame.origin == "library" and caller is not None and caller.origin == "user"
        if phase := known.get(function) or known.get(os.path.basename(frame.file)):
            if not calls or calls[-1].name != phase:
                calls.append(_Call(phase, certain=True))
        elif function.startswith("<") or function in _WRAPPERS:
            continue
        elif frame.origin == "user" or (called_by_user and not function.startswith(("_", "decorate"))):
            calls.append(_Call(f"{frame.function.rpartition('<locals>.')[2]}()"))
    return tuple(calls)


def _names(seen: Sequence[_Seen], depth: int, own: str, job_seconds: float) -> list[str]:
    """A phase for each of these, which share their first `depth` calls and would else all be `own`."""
    places: dict[_Call | None, list[int]] = {}
    for place, one in enumerate(seen):
        places.setdefault(one.calls[depth] if depth < len(one.calls) else None, []).append(place)
    names = [own] * len(seen)
    for call, among in places.items():
        parts = [seen[place] for place in among]
        if call is None or not (call.certain or _lasts(parts) or _leads_to_certain(parts)):
            continue
        inner = _names(parts, depth + 1, call.name, job_seconds)
        if not _leads_to_certain(parts, depth + 1):
            lasting = [
                name
                for name in set(inner)
                if _lasts([part for part, its in zip(parts, inner, strict=True) if its == name])
            ]
            dominant = sum(part.end - part.start for part in parts) > _DOMINANT_SHARE * job_seconds
            if call.certain or not dominant or len(lasting) < 2:
                inner = [call.name] * len(parts)
        for place, name in zip(among, inner, strict=True):
            names[place] = name
    return names


def _leads_to_certain(parts: Sequence[_Seen], depth: int = 0) -> bool:
    return any(call.certain for part in parts for call in part.calls[depth:])


def _lasts(parts: Sequence[_Seen]) -> bool:
    seconds, readings = zip(*_stays(parts), strict=True)
    return bool(median(seconds) >= _LEAST_SECONDS and median(readings) >= _LEAST_READINGS)


def _stays(parts: Sequence[_Seen]) -> Iterator[tuple[float, int]]:
    """The seconds and readings of each unbroken run of them."""
    start, end, readings = parts[0].start, parts[0].start, 0
    for part in parts:
        if part.start > end:
            yield end - start, readings
            start, readings = part.start, 0
        end, readings = part.end, readings + part.readings
    yield end - start, readings
