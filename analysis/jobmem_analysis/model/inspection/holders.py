"""The objects that keep memory, and the loops that fill them."""

from collections.abc import Mapping
from dataclasses import dataclass

from jobmem_analysis.model.inspection.stacks import Origin


@dataclass(frozen=True)
class Site:
    file: str
    line: int
    verb: str
    """What the line does, such as `appended`."""


@dataclass(frozen=True, eq=False)
class HolderHistory:
    """One object, or several like ones, followed by its path from one reading to the next."""

    pid: int
    path: str
    type: str
    times_s: tuple[float, ...]
    series: Mapping[str, tuple[float, ...]]
    """At each of the times: `items`, and what it keeps of each resource (`anon`, `shmem`, `gpu`, ...)."""
    item_type: str | None = None
    origin: Origin = "user"
    """Whose object it is. A library's internals are not the user's to empty."""
    package: str | None = None
    sites: tuple[Site, ...] = ()
    """The lines that fill it; for a library's container, the user's call."""
    bound_items: int | None = None
    """Its `maxlen` or `maxsize`."""
    used_later: bool | None = None
    """Whether the source reads its contents again. `None` if that cannot be told."""
    used_at: Site | None = None


@dataclass(frozen=True)
class LoopHistory:
    """A running loop whose length is known."""

    pid: int
    source: str
    """How it is known: `tqdm`, `range`, `list` or `file`."""
    total: float
    times_s: tuple[float, ...]
    done: tuple[float, ...]
    unit: str | None = None
    site: Site | None = None


@dataclass(frozen=True)
class Progress:
    """How far the loop that drives the growth had got when it was last seen."""

    done: float
    total: float
    unit: str | None = None
    needed_bytes_range: tuple[float, float] | None = None
    """To finish it, if the growth goes on."""
