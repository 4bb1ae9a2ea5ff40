"""What memory is made of, in any language. Amounts are estimated from a few hundred addresses."""

from dataclasses import dataclass
from typing import Literal

from jobmem_exporter.recording.inspection import BlockSize as BlockSize
from jobmem_exporter.recording.inspection import Keeper as Keeper
from jobmem_exporter.recording.inspection import Portion as Portion
from jobmem_exporter.recording.inspection import Reserve as Reserve
from jobmem_exporter.recording.inspection import Trail as Trail
from jobmem_exporter.recording.inspection import Variable as Variable


@dataclass(frozen=True)
class Contents:
    """A census of the memory that one process gained from `since_s` on, and still had at `time_s`."""

    time_s: float
    pid: int
    since_s: float = 0.0
    gained_bytes: float = 0.0
    python_bytes: float = 0.0
    """Of the gain: Python objects, and their small tables."""
    malloc_bytes: float = 0.0
    """Of the gain: other blocks in use in `malloc`."""
    free_bytes: float = 0.0
    """Of the gain: free inside `malloc` or Python's allocator."""
    outside_bytes: float = 0.0
    """Of the gain: in neither allocator."""
    types: tuple[Portion, ...] = ()
    classes: tuple[Portion, ...] = ()
    blocks: tuple[BlockSize, ...] = ()
    trails: tuple[Trail, ...] = ()
    """The largest share first. Empty if no search was made."""
    resident_bytes: float = 0.0
    """Of the whole process, as are the next three."""
    malloc_free_bytes: float = 0.0
    python_free_bytes: float = 0.0
    outside_malloc_bytes: float = 0.0
    allocators: tuple[str, ...] = ()
    """Loaded libraries that are known to map memory for themselves, such as `jemalloc` or `arrow`."""
    in_python: bool = False
    collector_off: bool = False
    given_back_share: float | None = None
    """Set by the analysis: how much of what the process gained while it grew, it also gave back."""
    reserve: Reserve | None = None
    arena_free_bytes: float = 0.0
    """Of `malloc_free_bytes`: in the arenas that glibc gives to threads."""
    arenas: int = 0
    """How many of those were seen to have any."""

    @property
    def is_stranded_in_arenas(self) -> bool:
        """Whether most of the process is free space that threads cannot take from one another."""
        return self.arenas > 2 and self.arena_free_bytes > self.resident_bytes / 2

    @property
    def seconds(self) -> float:
        return self.time_s - self.since_s

    @property
    def fate(self) -> Trail | None:
        """The way back that most of the new blocks share, if it passes none of a runtime's objects."""
        most = (each for each in self.trails if each.share > 1 / 2 and not each.types)
        return next((each for each in most if each.keeper == "native" or each.complete), None)

    @property
    def named_trail(self) -> Trail | None:
        """The way back that ends in a variable of the user's, if most do."""
        return next((each for each in self.trails if each.variable and each.types), None)

    @property
    def in_autograd_graphs(self) -> bool:
        """Whether most of the new blocks are tensors that PyTorch saved for a backward pass."""
        return any(name.startswith("torch::autograd::") for name in (self.fate.classes if self.fate else ()))

    @property
    def idle_bytes(self) -> float:
        """Of the whole process: freed, but kept by an allocator."""
        return self.malloc_free_bytes + self.python_free_bytes


@dataclass(frozen=True)
class Garbage:
    """The most that was found at one time, in one process, of objects that only cycles kept."""

    pid: int
    size_bytes: float
    processes: int = 1
    """How many processes were like that one, itself included."""
    types: tuple[str, ...] = ()
    """Classes whose objects lead to most of it."""
    variable: Variable | None = None
    """A variable of the user's that had a live object of the first class."""
    collector_off: bool = False

    @property
    def total_bytes(self) -> float:
        return self.size_bytes * self.processes


@dataclass(frozen=True)
class ManagedHeap:
    """What a runtime's heap held after its collections."""

    pid: int
    times_s: tuple[float, ...]
    after_collection_bytes: tuple[float, ...]
    most_bytes: float | None = None
    old_collected: tuple[bool, ...] = ()
    """Whether the old generation was collected since the reading before. If not, it holds garbage too."""
    runtime: str = "the JVM"
    option: str = "-Xmx"
    """What sets the heap's limit."""


@dataclass(frozen=True)
class HeapTrend:
    """What the readings of one managed heap show."""

    pid: int
    state: Literal["rising", "level", "unclear"]
    """`unclear`: it rose, but the old generation was not collected, or there were too few collections."""
    since_s: float
    until_s: float
    first_bytes: float
    last_bytes: float
    most_bytes: float | None
    runtime: str
    option: str

    @property
    def rate_per_second(self) -> float:
        return (self.last_bytes - self.first_bytes) / max(self.until_s - self.since_s, 1e-9)

    @property
    def seconds_to_full(self) -> float | None:
        if not self.most_bytes or self.rate_per_second <= 0:
            return None
        return max(0.0, self.most_bytes - self.last_bytes) / self.rate_per_second
