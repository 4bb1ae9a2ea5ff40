"""Turns CPython's frames into those of a recording."""

from jobmem_exporter.recording.inspection import Frame as RecordedFrame
from jobmem_inspector.runtimes.cpython.cells import number_cells
from jobmem_inspector.runtimes.cpython.interpreter import FIRST_GLOBALS, Frame, Interpreter
from jobmem_inspector.runtimes.cpython.loops import in_loop, is_called_again
from jobmem_inspector.runtimes.cpython.origins import Source, scripts, source_of
from jobmem_inspector.runtimes.frames import ThreadStack, abridge

_GENERATED = Source("<generated>", "standard")


def summarise(python: Interpreter, frames: list[Frame], main: bool, running: bool) -> ThreadStack:
    number_cells(python, frames)
    if main and frames and python.minor < 9 and frames[0].code.name == "<module>":
        scripts.add(frames[0].code.file)
    # A forked worker still has the frames that its parent was in.
    starts = (place for place, frame in enumerate(frames) if _starts_a_worker(frame))
    frames = frames[max(starts, default=0) :]
    recorded = []
    for place, frame in enumerate(frames):
        source = _source(python, frames, place)
        # A function that was made while the job ran may be named after its data.
        name = _GENERATED.name if source == _GENERATED else frame.code.name
        repeats = in_loop(python, frame) or (source.origin == "user" and is_called_again(frames, place))
        recorded.append(RecordedFrame(source.name, frame.line, name, source.origin, source.package, repeats))
    imports = [place for place, frame in enumerate(recorded) if frame.file.startswith("<frozen importlib")]
    return ThreadStack(abridge(recorded, imports[:1]), main, running, bool(imports))


def _starts_a_worker(frame: Frame) -> bool:
    return frame.code.name.endswith("_bootstrap") and frame.code.file.endswith("/multiprocessing/process.py")


def _source(python: Interpreter, frames: list[Frame], place: int) -> Source:
    """Code without a file is the user's only as the script: libraries and `multiprocessing` make such too."""
    source = source_of(frames[place].code.file)
    if source.name != "<string>":
        return source
    names = python.objects.names(frames[place].globals_address, FIRST_GLOBALS)
    spawned = len(frames) > 1 and frames[1].code.name == "spawn_main"
    own = python.objects.text(names.get("__name__", 0)) == "__main__" and "__file__" not in names
    return source if own and not spawned else _GENERATED
