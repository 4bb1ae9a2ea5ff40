"""A reader examines one process in turns, which the inspector gives it on a schedule and a CPU budget."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from jobmem_exporter.recording.typed import InspectionRecord


@dataclass
class Turn:
    """One turn of one reader. The cache of the process's memory has just been emptied."""

    time_s: float
    number: int = 0
    """Of this reader's turns, from 0."""
    held_bytes: int = 0
    """The process's own memory now."""
    grown_bytes: int = 0
    """Since its first turn."""
    growing: bool = False
    """Whether it has lately gained memory, GPU memory, descriptors, threads or children."""
    thorough: bool = False
    """The user asked for more to be spent."""
    cpu_seconds: float = 1.0
    """What this turn may take. What it leaves is saved for later turns."""
    must_stop: Callable[[], bool] = lambda: False
    unfinished: bool = False
    """A reader sets this to have its next turn as soon as the budget allows."""
    again_in_seconds: float | None = None
    """A reader whose turns cost next to nothing sets this to have the next one then, off the schedule."""
    gpu_bytes: int = 0
    """A reader sets this to what it found in arrays on a GPU."""
    has_lead: bool | None = None
    """A reader sets this to whether it finds memory piling up, which earns the CPU time that a climb does."""
    _started: float = field(default_factory=time.thread_time)

    @property
    def seconds_left(self) -> float:
        """The CPU time that is left, which is none once memory runs short. Asking takes a microsecond."""
        return 0.0 if self.must_stop() else max(0.0, self._started + self.cpu_seconds - time.thread_time())

    @property
    def expired(self) -> bool:
        return not self.seconds_left


class Reader(Protocol):
    """Examines one process, and keeps what it needs between turns: a few MiB at most."""

    def read(self, turn: Turn) -> Iterable[InspectionRecord]:
        """Yields records, each of which is written at once. They hold none of the job's data."""
