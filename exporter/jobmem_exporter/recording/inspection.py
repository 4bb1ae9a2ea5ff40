"""Every kind of record in the inspector's file. None holds the job's data.

The names and order of fields are those on disk. `typed.py` says how a kind may change.
"""

from dataclasses import dataclass
from typing import Literal, TypedDict

from jobmem_exporter.recording.typed import Amount, InspectionRecord

LEAST_NESTING = 3
"""A type that recurs this often on one path of references makes a tree or a chain."""

Origin = Literal["user", "library", "standard"]
Obstacle = Literal[
    "yama",
    "forbidden",
    "unsupported",
    "unsupported-python",
    "unknown-layout",
    "replaced",
    "headroom",
    "failed",
    "too-brief",
    "perf-events",
]
Keeper = Literal["nothing", "garbage", "hidden-cycle", "library", "python", "native", "unknown"]
"""Where the pointers to a block lead back to.

- `nothing`: no word of the process's memory points at it.
- `garbage`: cycles that nothing else refers to, which the collector would free.
- `hidden-cycle`: the same, but through an object that the collector cannot see into, such as an ndarray.
- `library`: the runtime's objects that C or C++ code keeps.
- `python`: the runtime's objects that something still refers to.
- `native`: other blocks, or a library's variables, and none of the runtime's objects.
- `unknown`: the search did not get that far.
"""


@dataclass(frozen=True)
class ProgramRecord(InspectionRecord, key="program"):
    """What a process runs. It never has the arguments or the environment."""

    language: str
    """In lower case, such as `python`; `native` where no runtime was found."""
    version: str | None = None
    script: str | None = None
    libraries: dict[str, str | None] | None = None
    """The main ones that it has loaded, with their versions if known."""


@dataclass(frozen=True)
class RuleRecord(InspectionRecord, key="rule"):
    """The workflow's rule that a process works for. It never has the wildcards."""

    name: str
    first_pid: int
    """The same for all the processes of one run of the rule."""


@dataclass(frozen=True)
class UnreadRecord(InspectionRecord, key="unread"):
    """Why a process could not be read, or not in full."""

    reason: Obstacle
    detail: str | None = None
    """Yama's setting, Python's version or the kind of error. For `unsupported`, a runtime and its version."""


@dataclass(frozen=True)
class EndedRecord(InspectionRecord, key="ended"):
    """A process whose stacks were sampled is gone."""

    resident_bytes: float
    pressed: bool | None


@dataclass(frozen=True)
class Frame:
    """One call in a stack, in any language."""

    file: str
    """Without the user's folders. A notebook's cell is named as one."""
    line: int | None
    function: str
    origin: Origin = "user"
    package: str | None = None
    """For a library's frame, its top-level package."""
    in_loop: bool | None = None
    """It is inside a loop, or a frame that it called and that was left out is."""
    counterpart: str | None = None
    """In a compiled library, a function of its own that is named as the one that undoes this one."""


@dataclass
class StackCount:
    """The readings at which a thread had one stack. The analysis's `StackSample` explains the fields."""

    frames: tuple[int, ...]
    main_thread: bool
    time_s: float
    until_s: float
    readings: int
    running_readings: int
    grown_bytes: float
    top_bytes: float
    rising_s: float | None


@dataclass(frozen=True)
class StacksRecord(InspectionRecord, key="stacks"):
    """The stacks of a process since its last such record."""

    frames: dict[int, Frame]
    """By number, those that no earlier record has spelled out."""
    samples: list[StackCount]


class SiteFields(TypedDict):
    file: str
    line: int
    verb: str


class _RequiredHolderFields(TypedDict):
    path: str
    type: str
    origin: Origin


class HolderFields(_RequiredHolderFields, total=False):
    """The description of an object that keeps memory. The analysis's `HolderHistory` explains the fields."""

    reachable: bool
    package: str | None
    item_type: str | None
    item_package: str | None
    bound_items: int
    used_later: bool | None
    sites: list[SiteFields]
    used_at: SiteFields
    evicted_at: SiteFields
    call: SiteFields
    put_at: list[SiteFields]
    put_by: str
    owner: str
    owner_type: str | None
    release: str
    bulk_type: str
    captured: str
    linked_string: str
    queue_type: str
    outer_type: str
    callbacks: bool
    source_unread: bool


class _RequiredLoopFields(TypedDict):
    source: str
    total: float
    depth: int


class LoopFields(_RequiredLoopFields, total=False):
    """The description of a running loop. The analysis's `LoopHistory` explains the fields."""

    unit: str | None
    site: SiteFields


@dataclass(frozen=True)
class HoldersRecord(InspectionRecord, key="heap"):
    """One walk of a runtime's objects. A holder or a loop has a key, and is described when it is new."""

    look: int
    """The walk's number."""
    holders: dict[str, dict[int, dict[str, Amount]]] | None = None
    """What each holder keeps, by the number of this walk or an earlier one, and then by measure."""
    described: dict[str, HolderFields] | None = None
    new_loops: dict[str, LoopFields] | None = None
    loops: dict[str, float] | None = None
    """How many rounds each has done."""
    thread_starts: list[SiteFields] | None = None
    process_starts: list[SiteFields] | None = None
    collector_stops: list[SiteFields] | None = None
    finished: bool = False
    """The search got through the libraries' objects too."""
    compilations: list[SiteFields] | None = None


@dataclass(frozen=True)
class Portion:
    """The objects of one type of the runtime's, or of one C++ class."""

    name: str
    count: Amount
    size_bytes: Amount
    library: str | None = None


@dataclass(frozen=True)
class BlockSize:
    """Blocks that are in use in `malloc`, of one size or of a range, and are not the runtime's objects."""

    least_bytes: int
    most_bytes: int
    count: Amount
    size_bytes: Amount


@dataclass(frozen=True)
class Reserve:
    """Large blocks that were allocated at once, and become resident as they are filled."""

    count: int
    size_bytes: Amount
    filled_bytes: Amount
    share: Amount
    """Of the new memory."""


@dataclass(frozen=True)
class CensusRecord(InspectionRecord, key="contents"):
    """What a process's new memory is made of, in seconds and bytes. The analysis's `Contents` explains it."""

    since: float
    until: float
    gained: Amount
    free: Amount
    python: Amount
    malloc: Amount
    outside: Amount
    types: tuple[Portion, ...]
    classes: tuple[Portion, ...]
    blocks: tuple[BlockSize, ...]
    resident: Amount
    malloc_free: Amount
    python_free: Amount
    outside_malloc: Amount
    allocators: tuple[str, ...]
    in_python: bool
    collector_off: bool
    reserve: Reserve | None = None
    arena_free: Amount = 0
    arenas: int = 0


@dataclass(frozen=True)
class Variable:
    """A variable of the user's, with the line that fills or assigns it, if only one does."""

    name: str
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class Trail:
    """The way back from some of the new blocks, pointer by pointer."""

    keeper: Keeper
    share: Amount
    """Of the new memory that is in use."""
    types: tuple[str, ...] = ()
    """The runtime's objects on the way, the nearest first."""
    classes: tuple[str, ...] = ()
    library: str | None = None
    complete: bool = False
    """For `nothing`: all writable memory was searched, for pointers to any part of the blocks."""
    package: str | None = None
    """What `library` belongs to, unless it is the user's own code or the language's."""
    variable: Variable | None = None
    """The user's variable that most of all the trails led to. It refers to the last of `types`."""


@dataclass(frozen=True)
class TrailsRecord(InspectionRecord, key="contents"):
    """How far the search for pointers has got that began from the census with the same `until`."""

    until: float
    trails: tuple[Trail, ...]


@dataclass(frozen=True)
class GarbageRecord(InspectionRecord, key="garbage"):
    """Objects that only cycles keep, and that the collector had not yet freed."""

    size: Amount
    """In bytes. There may have been more."""
    types: tuple[str, ...] = ()
    """Classes whose objects lead to most of it."""
    variable: Variable | None = None
    """A variable of the user's that has a live object of the first class."""
    collector_off: bool = False


@dataclass(frozen=True)
class ManagedHeapRecord(InspectionRecord, key="managed_heap"):
    """What a collection left in a heap that a garbage collector manages."""

    kept: Amount
    """In bytes."""
    most: Amount
    """The heap's limit in bytes, or 0 if it is not known."""
    old: bool
    """Whether the old generation was collected since the record before."""
    runtime: str
    """As a sentence names it, such as `the JVM`."""
    option: str
    """What sets the limit, such as `-Xmx`."""


@dataclass(frozen=True)
class JvmHeapRecord(ManagedHeapRecord, key="jvm"):
    """The JVM's has a key of its own in format 2."""

    runtime: str = "the JVM"
    option: str = "-Xmx"


@dataclass(frozen=True)
class JvmSettingsRecord(InspectionRecord, key="jvm_settings"):
    """How a JVM's heap is set up, which is known before any collection."""

    most: Amount
    """The heap's limit in bytes."""
    concurrent_collector: str | None
    """`ZGC` or `Shenandoah`. They collect while the program allocates, so no counter tells what is alive."""


@dataclass(frozen=True)
class JuliaHeapRecord(InspectionRecord, key="julia_heap"):
    """What Julia's collector counted as alive after its last collection."""

    live: Amount
    """In bytes. After a quick collection it includes old objects that have died since the last full one."""
