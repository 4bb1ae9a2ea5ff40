"""What memory is made of, in any language."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Portion:
    """One Python type, C++ class or block size."""

    name: str
    count: float
    size_bytes: float | None = None
    library: str | None = None


@dataclass(frozen=True)
class Contents:
    """A census of the memory that one process had lately gained."""

    time_s: float
    pid: int
    types: tuple[Portion, ...] = ()
    classes: tuple[Portion, ...] = ()
    blocks: tuple[Portion, ...] = ()
    malloc_free_bytes: float | None = None
    """Of the whole process: resident, but free inside `malloc`."""
    outside_malloc_bytes: float | None = None


@dataclass(frozen=True)
class JvmHeap:
    pid: int
    times_s: tuple[float, ...]
    after_collection_bytes: tuple[float, ...]
    most_bytes: float | None = None
