"""Starts memray as Python starts. It runs in the job's interpreter, so it uses nothing of jobmem's."""

import atexit
import contextlib
import importlib
import os
import sys
import threading
import zlib


def _start(folder: str) -> None:
    try:
        memray = importlib.import_module("memray")
    except ImportError:
        _tell_of_lack(folder)
        return
    stem = os.path.join(folder, f"{os.getpid()}-{os.urandom(3).hex()}")
    with open(f"{stem}.python", "w") as note:
        note.write(sys.executable)
    tracker = memray.Tracker(f"{stem}.bin", native_traces=True, follow_fork=True)
    # memray hides as many outer frames of the thread that starts it as that had then, and we are deep
    # in imports. So another thread starts it.
    starter = threading.Thread(target=tracker.__enter__)
    starter.start()
    starter.join()
    # Before the interpreter frees what is left, so that what is left can be seen.
    atexit.register(tracker.__exit__, None, None, None)


def _tell_of_lack(folder: str) -> None:
    """Says it at once, so that no run is sat through in vain, but only in each Python's first process."""
    python = sys.executable
    path = os.path.join(folder, f"{zlib.crc32(os.fsencode(python))}.lacking")
    with contextlib.suppress(OSError), open(path, "x") as note:
        note.write(python)
        cure = "Install memray there, and trace again."
        os.write(2, os.fsencode(f"jobmem: {python} has no memray, so it runs untraced. {cure}\n"))


def _import_shadowed_sitecustomize() -> None:
    here, ours = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError:
        sys.modules[__name__] = ours


_import_shadowed_sitecustomize()
_start(os.environ["JOBMEM_TRACE_FOLDER"])
