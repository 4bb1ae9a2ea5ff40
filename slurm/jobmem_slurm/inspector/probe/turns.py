"""Runs a look in short turns, during each of which the job stands still.

A reference of ours that lasted while the job ran would put off a `__del__` or the closing of a file. So
the job's objects are held only within a turn, and the switch interval is raised to keep the GIL that long.
"""

from __future__ import annotations

import gc
import sys
from _thread import _count as count_threads
from resource import RUSAGE_THREAD, getrusage
from time import perf_counter, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_TURN_SECONDS = 0.005
_REST_SECONDS = 0.005
# Threads that began to wait for the GIL as we woke have the job's short interval. They must get it first.
_FIRST_REST_SECONDS = 0.1
# A turn outlasts its 5 ms when the machine is busy, so during one the interval is long.
_TURN_INTERVAL_SECONDS = 0.5
# The thread that we take the GIL from may start waiting before we can raise it, so it is raised beforehand
# too. With one thread in the job that only makes us wait; with several they wait for one another.
_INTERVAL_ALONE_SECONDS = 0.125
_INTERVAL_SHARED_SECONDS = 0.015625
_MOST_TRIES = 20
_ANY_NUMBER, _SPARE_OBJECTS = 2**31 - 1, 100


class Turns:
    def __init__(self) -> None:
        self.cancelled = False
        # Setting the interval rounds it down to a microsecond.
        self._interval = _Borrowed(sys.getswitchinterval, sys.setswitchinterval, rounding=1e-7)
        self._threshold = _Borrowed(lambda: gc.get_threshold()[0], gc.set_threshold)

    def run(self, steps: Iterator[None], let_go: Callable[[], None]) -> None:
        """Take the steps to their end unless cancelled, calling `let_go` before the job runs again."""
        more, own_objects, rest_seconds = True, 0, _FIRST_REST_SECONDS
        try:
            while more and not self.cancelled:
                self._rest(rest_seconds)
                rest_seconds = _REST_SECONDS
                self._allow_objects(_ANY_NUMBER)
                own_objects -= gc.get_count()[0]
                deadline = perf_counter() + _TURN_SECONDS
                try:
                    more = any(perf_counter() > deadline for _ in steps)
                finally:
                    let_go()
                own_objects += gc.get_count()[0]
                self._allow_objects(max(own_objects, 0) + _SPARE_OBJECTS)
        finally:
            self.restore()

    def restore(self) -> None:
        self._threshold.give_back()
        self._interval.give_back()

    def _rest(self, seconds: float) -> None:
        """Let the job run, and come back with the GIL for a whole turn."""
        for _ in range(_MOST_TRIES):
            alone = count_threads() == 1
            self._interval.set(_INTERVAL_ALONE_SECONDS if alone else _INTERVAL_SHARED_SECONDS)
            preemptions = getrusage(RUSAGE_THREAD).ru_nivcsw
            sleep(seconds)
            self._interval.set(_TURN_INTERVAL_SECONDS)
            # If we lost the CPU just before that, a thread may be waiting with the short interval.
            if getrusage(RUSAGE_THREAD).ru_nivcsw == preemptions or self.cancelled:
                return

    def _allow_objects(self, count: int) -> None:
        """Our objects must not set off a collection: it would pause the job and copy a worker's pages."""
        if theirs := self._threshold.theirs():
            self._threshold.set(min(theirs + count, _ANY_NUMBER))


class _Borrowed:
    """A setting of the interpreter's. If the job changes it meanwhile, the job's value stands."""

    def __init__(self, read: Callable[[], float], write: Callable[[Any], None], rounding: float = 0) -> None:
        self._read, self._write, self._rounding = read, write, rounding
        self._theirs_and_ours: tuple[float, float] | None = None

    def theirs(self) -> float:
        return self._as_theirs(self._read())

    def set(self, value: float) -> None:
        before = self._read()
        self._write(value)  # With no delay: a thread that starts to wait before this has the short interval.
        self._theirs_and_ours = self._as_theirs(before), self._read()

    def give_back(self) -> None:
        if self._theirs_and_ours:
            self._write(self.theirs() + self._rounding)
            self._theirs_and_ours = None

    def _as_theirs(self, value: float) -> float:
        known = self._theirs_and_ours
        return known[0] if known and value == known[1] else value
