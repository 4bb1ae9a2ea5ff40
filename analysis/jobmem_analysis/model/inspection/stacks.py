"""What each process is, and what it was doing."""

from dataclasses import dataclass
from typing import Literal

Origin = Literal["user", "library", "standard"]


@dataclass(frozen=True)
class Program:
    pid: int
    language: Literal["python", "java", "r", "native"]
    version: str | None = None
    script: str | None = None
    """The file or module that it runs, without arguments."""
    libraries: tuple[tuple[str, str | None], ...] = ()
    """The main ones that it has loaded: each name, and its version if known."""


@dataclass(frozen=True)
class Frame:
    file: str
    """A notebook's cell is named as one."""
    line: int | None
    function: str
    origin: Origin = "user"
    package: str | None = None
    """For a library's frame, its top-level package."""


@dataclass(frozen=True)
class StackSample:
    """A stack that one thread was seen in, at readings from `time_s` to `until_s`."""

    time_s: float
    until_s: float
    pid: int
    frames: tuple[Frame, ...]
    """Outermost first."""
    readings: int = 1
    running_readings: int = 0
    """Those at which the thread was on a CPU."""
    grown_bytes: float = 0.0
    """The process's net growth over the intervals that ended at these readings."""
    main_thread: bool = True

    @property
    def importing(self) -> bool:
        return any(frame.file.startswith("<frozen importlib") for frame in self.frames)


@dataclass(frozen=True)
class Stack:
    """What a process was doing at a moment that matters."""

    moment: Literal["growth", "peak", "kill"]
    pid: int
    frames: tuple[Frame, ...]
    """Outermost first."""
    age_seconds: float = 0.0
    """How long before the moment it was last seen."""
