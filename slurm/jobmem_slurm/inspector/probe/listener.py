"""A thread that sleeps until the recorder asks for a look.

The request is a signal sent to this thread alone, which has it blocked and waits for it. So no handler
is installed, no system call of the job's is interrupted, and a job that is stuck in C still answers.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import warnings
from _signal import (  # type: ignore[import-not-found]
    SIG_BLOCK,
    SIG_DFL,
    SIGKILL,
    SIGURG,
    pthread_kill,
    pthread_sigmask,
    signal,
    sigwaitinfo,
    valid_signals,
)
from _thread import allocate_lock, get_ident, start_new_thread

from . import THREAD_NAME
from .answers import Answers
from .look import Looker
from .turns import Turns

# For our thread to start, and for a look to be given up at exit. Both take a moment unless a disk hangs.
_PATIENCE_SECONDS = 1.0
_FORK_WARNING = r"This process \(pid=\d+\) is multi-threaded, use of fork"


def arm(folder: str) -> None:
    if sys.implementation.name != "cpython" or not getattr(sys, "_is_gil_enabled", lambda: True)():
        return  # The walk relies on the GIL to hold the job still.
    if _is_main_interpreter():
        listener = _Listener(folder)
        listener.start()
        os.register_at_fork(before=listener.before_fork, after_in_child=listener.in_child)
        atexit.register(listener.stop)


def _is_main_interpreter() -> bool:
    """A subinterpreter cannot end while it has a thread. Only the main one gets as far as the kernel here."""
    try:
        signal(SIGKILL, SIG_DFL)
    except OSError:
        return True
    except ValueError:
        pass
    return False


class _Listener:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._turns = Turns()
        self._looking = allocate_lock()
        self._filter: object = None

    def start(self) -> None:
        ready = allocate_lock()
        ready.acquire()
        try:
            start_new_thread(self._listen, (ready, get_ident()))
        except RuntimeError:  # Out of threads, or shutting down.
            return
        ready.acquire(timeout=_PATIENCE_SECONDS)

    def stop(self) -> None:
        """A thread that the interpreter's shutdown catches inside a C++ library aborts the process."""
        self._turns.cancelled = True
        self._looking.acquire(timeout=_PATIENCE_SECONDS)

    def before_fork(self) -> None:
        """Python 3.12 warns of a fork among threads. Ours alone must not set that off."""
        if sys.hexversion < 0x030C0000:
            return
        filters: list[object] = warnings.filters  # type: ignore[assignment]
        if self._filter in filters:
            filters.remove(self._filter)
        if _thread._count() == 1:
            warnings.filterwarnings("ignore", _FORK_WARNING, DeprecationWarning)
            self._filter = filters[0]

    def in_child(self) -> None:
        self._turns.restore()
        self._turns, self._looking = Turns(), allocate_lock()
        caller = sys._getframe().f_back
        if caller is None or caller.f_code.co_name != "_execute_child":  # subprocess is about to exec.
            self.start()

    def _listen(self, ready: _thread.LockType, main_thread: int) -> None:
        try:
            pthread_sigmask(SIG_BLOCK, valid_signals())
            with open("/proc/thread-self/comm", "wb", buffering=0) as name:
                name.write(THREAD_NAME.encode())
        except OSError:
            return
        finally:
            ready.release()
        looker, answers = Looker(self._turns), Answers(self._folder)
        while True:
            request = sigwaitinfo((SIGURG,))
            # The recorder puts a number where every ordinary sender leaves zero.
            if not request.si_errno:
                pthread_kill(main_thread, SIGURG)
                continue
            with self._looking:
                try:
                    answer = looker.look()
                except Exception as error:  # A bug of ours costs the answer, never the job.
                    answer = {"error": type(error).__name__}
            if not self._turns.cancelled:
                answers.write(request.si_status, request.si_errno, answer)
