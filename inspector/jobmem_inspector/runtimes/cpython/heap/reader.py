"""Reads a process's Python heap: walks it, compares it with earlier walks, and records the main holders."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from jobmem_exporter.base.units import MIB
from jobmem_exporter.recording.format import Record
from jobmem_exporter.recording.inspection import HoldersRecord
from jobmem_inspector.native.blocks.buffers import Amounts
from jobmem_inspector.runtimes.cpython.heap import describing, roots
from jobmem_inspector.runtimes.cpython.heap.growth import (
    GrowthTracker,
    PathGroup,
    has_users_name,
    largest,
    main_parts,
    nested,
)
from jobmem_inspector.runtimes.cpython.heap.library_search import LibrarySearch
from jobmem_inspector.runtimes.cpython.heap.naming import Namer, site
from jobmem_inspector.runtimes.cpython.heap.nodes import Node
from jobmem_inspector.runtimes.cpython.heap.objects import Heap
from jobmem_inspector.runtimes.cpython.heap.progress import LoopReader
from jobmem_inspector.runtimes.cpython.heap.pytypes import CONTAINERS
from jobmem_inspector.runtimes.cpython.heap.walk import LEAST_WORK, Walk
from jobmem_inspector.runtimes.cpython.interpreter import Frame, Interpreter
from jobmem_inspector.runtimes.cpython.origins import source_of
from jobmem_inspector.runtimes.cpython.source import callers, statements
from jobmem_inspector.turn import Turn

# How many references each part of a walk may follow: from the user's running code, their other modules,
# the libraries' running code, and inside containers that have been growing.
_USERS_WORK, _MODULES_WORK, _LIBRARIES_WORK, _GROWING_WORK = 12_000, 4000, 6000, 12_000
_REFERENCE_SECONDS = 6e-6
_MOST_FOLLOWED, _MOST_CANDIDATES, _NEW_CANDIDATES, _IDLE_WALKS = 24, 32, 16, 3
_SOURCE_TRIES = 3
# The libraries are searched once this much growth, and this share of it, has no holder.
_UNEXPLAINED_BYTES, _UNEXPLAINED_SHARE, _RECENT_WALKS = 2 * MIB, 0.5, 4
_FEW_IMPORTS, _MANY_IMPORTS = 10, 50
# After a search that ended, the next waits until the process has been watched so many times as long.
_AGE_FACTOR = 6
# A library's file is parsed only for a container with this share of the growth.
_WORTH_PARSING_SHARE = 0.05
_LEAST_WALK_GAP_SECONDS = 0.8
_PILED_UP = 3
# So many looks in a row are left out for imports, and a holder may be missing from so many.
_SKIPPED_IMPORTS, _MISSED_WALKS = 3, 2
_STARTERS = {"thread_starts": statements.THREAD_STARTERS, "process_starts": statements.PROCESS_STARTERS}
_COUNTED = ("shmem", "gpu", "graph", "files", "threads", "processes")
# A container cannot be much larger than its process was a moment ago.
_SLACK_BYTES = 512 * MIB


@dataclass
class _Watched:
    """A container that is looked for at its address, in case no name leads to it in some walk."""

    node: Node
    length: int
    grew_at: int


@dataclass
class _Followed:
    """A holder that has been described, and whose amounts are recorded after every walk."""

    record: Record
    chosen_at: int
    source_tries: int = 0
    missed_walks: int = 0


class HeapReader:
    def __init__(self, python: Interpreter) -> None:
        self._heap = Heap(python)
        self._names = Namer(self._heap)
        self._loops, self._growth = LoopReader(self._heap, self._names), GrowthTracker()
        self._followed: dict[int, _Followed] = {}
        self._watched: dict[int, _Watched] = {}
        self._known_loops: set[int] = set()
        self._reported: set[str] = set()
        self._recent: list[tuple[int, float, int]] = []
        """At the latest walks: the process's memory, what the walk found of it, and the number of modules."""
        self._number, self._last_number = 0, -1
        self._first_s: float | None = None
        self._walked_s = self._next_search_s = -_LEAST_WALK_GAP_SECONDS
        self._search: LibrarySearch | None = None
        self._users_search: LibrarySearch | None = None
        """Of the user's own objects, if there are more than a walk reaches, as in a model's layers."""
        self._reached_users = True
        self._next_users_search = self._users_search_gap = 0
        self._searched_modules = self._imports_seen = 0
        self._least_counts: dict[str, int] = {}
        self._was_interrupted = False
        self.found_bytes = 0.0
        """What the latest whole walk found to be alive."""

    def read(self, turn: Turn) -> Iterator[HoldersRecord]:
        heap = self._heap
        heap.refresh()
        stacks = roots.running_stacks(heap)
        if not stacks:
            return  # It is starting or ending, and an interpreter that ends empties every holder.
        self._names.note_running(stacks)
        self._imports_seen = self._imports_seen + 1 if roots.is_importing(stacks[0]) else 0
        if self._imports_seen:
            # That explains any growth, and what is half imported is costly to walk.
            self._recent.clear()
            if self._imports_seen % (_SKIPPED_IMPORTS + 1):
                return
            stacks = [[frame for frame in stacks[0] if source_of(frame.code.file).origin == "user"]]
        self._first_s = turn.time_s if self._first_s is None else self._first_s
        half = turn.seconds_left / 2
        for search in filter(None, (self._users_search, self._search)) if self._is_unexplained() else ():
            for node in search.growers(lambda: turn.seconds_left <= half, _NEW_CANDIDATES):
                self._watched.setdefault(node.address, _Watched(node, 0, self._number))
        if turn.number != self._last_number or turn.time_s >= self._walked_s + _LEAST_WALK_GAP_SECONDS:
            self._last_number, self._walked_s = turn.number, turn.time_s
            yield from self._walk_and_report(turn, stacks)
        if turn.growing and self._is_unexplained():
            self._search_users_objects(turn, stacks)
            self._search_libraries(turn, stacks)

    def _walk_and_report(self, turn: Turn, stacks: list[list[Frame]]) -> Iterator[HoldersRecord]:
        walk = self._walk(turn, stacks)
        self._number += 1
        groups = self._growth.enter(self._number, walk.nodes)
        if not walk.interrupted:
            self._note_totals(turn, walk)
        turn.gpu_bytes = round(sum(group.amounts.get("gpu", 0) for group in groups.values()))
        record: Record = {"look": self._number, **self._holders(turn, walk, groups)}
        if turn.growing:
            record |= self._progress(stacks, walk) | self._piling_up()
        if self._search and self._search.finished:
            record["finished"] = True
        self._watch(walk, groups)
        yield HoldersRecord(**record)

    def _note_totals(self, turn: Turn, walk: Walk) -> None:
        self.found_bytes = walk.found_bytes
        totals = turn.held_bytes, walk.found_bytes, len(self._heap.modules)
        self._recent = [*self._recent, totals][-_RECENT_WALKS:]

    def _walk(self, turn: Turn, stacks: list[list[Frame]]) -> Walk:
        heap, growth = self._heap, self._growth
        growing = growth.growing_containers | self._watched.keys()
        most_bytes = 2 * turn.held_bytes + _SLACK_BYTES
        walk = Walk(heap, lambda: turn.expired, growing, growth.history, growth.last_path_ids, most_bytes)
        scale = 4 if turn.thorough else 1

        def expand_from(starts: Iterable[roots.Root], most_work: int, share: float = 1 / 3) -> bool:
            for root, references in starts:
                walk.start(root, references)
            affordable = max(LEAST_WORK, int(share * turn.seconds_left / _REFERENCE_SECONDS))
            return walk.expand(min(scale * most_work, affordable), scale * _GROWING_WORK)

        heap.memory.mappings()
        if self._was_interrupted:  # With little time, what is known to grow comes first.
            self._resume_watched(walk)
            walk.expand(0, LEAST_WORK // 2)
        self._reached_users = expand_from(roots.running_roots(heap, stacks, users=True), _USERS_WORK, 2 / 3)
        expand_from(
            (roots.module_root(heap, module) for module in list(heap.modules.users)[:100]), _MODULES_WORK
        )
        expand_from(roots.running_roots(heap, stacks, users=False), _LIBRARIES_WORK)
        expand_from(roots.unnamed_roots(heap, stacks), _MODULES_WORK)
        self._resume_watched(walk)
        walk.expand(0, scale * _GROWING_WORK)
        walk.weigh()
        self._was_interrupted = walk.interrupted
        return walk

    def _resume_watched(self, walk: Walk) -> None:
        """Queues the watched containers that the walk has not met, and forgets those that are gone."""
        heap = self._heap
        for address, watched in list(self._watched.items()):
            pytype = heap.type_of(address)
            # Another object may have been made where it was.
            same = pytype and watched.node.pytype and pytype.address == watched.node.pytype.address
            # A variable of a library's function is gone once no frame has it.
            is_local = watched.node.depth == 1 and watched.node.path()[0].key.caller
            same = same and (address in walk.seen or not is_local)
            if pytype and same and (heap.length(address, pytype) or 0) >= watched.length:
                # What lies in a watched container is weighed as a part of that.
                if not any(step.address in self._watched for step in watched.node.path()[:-1]):
                    walk.resume(_copy_of_path(watched.node))
            else:
                del self._watched[address]

    def _holders(self, turn: Turn, walk: Walk, groups: dict[int, PathGroup]) -> Record:
        number, followed = self._number, self._followed
        described: dict[int, Record] = {}
        readings: dict[int, dict[int, Amounts]] = {}
        growers = self._growth.fastest(groups)
        for group in (*growers, *largest(groups), *nested(groups)):
            is_new, earlier = group.key not in followed, followed.get(group.key)
            if is_new:
                readings[group.key] = self._growth.readings(group.key, number)
            entry = self._describe(group, earlier, walk, turn, parse=any(group is each for each in growers))
            if earlier is None or entry.record != earlier.record:
                described[group.key] = entry.record
            followed[group.key] = entry
        for key in sorted(followed, key=lambda key: followed[key].chosen_at)[:-_MOST_FOLLOWED]:
            del followed[key]
        for key in list(followed):
            if key in groups:
                readings.setdefault(key, {number: groups[key].amounts})
                followed[key].missed_walks = 0
            elif not walk.interrupted:
                readings[key] = {number: {}}
                followed[key].missed_walks += 1
                if followed[key].missed_walks > _MISSED_WALKS:
                    del followed[key]
        holders = {
            str(key): {at: _rounded(amounts) for at, amounts in by_look.items()}
            for key, by_look in readings.items()
        }
        return {"holders": holders, "described": {str(key): record for key, record in described.items()}}

    def _describe(
        self, group: PathGroup, earlier: _Followed | None, walk: Walk, turn: Turn, parse: bool
    ) -> _Followed:
        """Describes a group. Its first good description is kept, as later names may be passing ones."""
        tries = earlier.source_tries if earlier else 0
        if earlier and (
            not parse or tries >= _SOURCE_TRIES or (_is_good(earlier.record) and len(group.nodes) == 1)
        ):
            return _Followed(earlier.record, self._number, tries)
        members, inside = self._growth.growing_members(group), main_parts(group)
        record = describing.describe(self._heap, self._names, members, inside)
        grown_bytes = self._recent[-1][0] - self._recent[0][0] if self._recent else 0
        counted = any(group.rises.get(name, 0) > 0 for name in _COUNTED)
        counted |= group.rises.get("handles", 0) > 0 and group.rises.get("items", 0) > 0
        worth_parsing = (
            counted
            or record["origin"] == "user"
            or group.rises.get("anon", 0) >= _WORTH_PARSING_SHARE * grown_bytes
        )
        if parse and worth_parsing and (record["reachable"] or not turn.expired):
            aliases = walk.aliases.get(members[0].address, [])
            record |= describing.from_source(self._heap, self._names, members[0], aliases, inside, record)
            tries += 1
        if earlier and _lines_known(earlier.record) > _lines_known(record):
            record = earlier.record
        return _Followed(record, self._number, tries)

    def _watch(self, walk: Walk, groups: dict[int, PathGroup]) -> None:
        if walk.interrupted:
            return
        lengthening = [key for key, group in groups.items() if group.rises.get("items", 0) > 0]
        followed = (key for key in self._followed if key in groups)
        for key in (*followed, *(key for key in lengthening if has_users_name(groups[key].nodes[0]))):
            # Of like containers, such as each layer's hooks, one may have nearly all the items.
            node = max(groups[key].nodes, key=lambda each: each.length or 0)
            others = groups[key].amounts["items"] >= 2 * (node.length or 0)
            is_container = node.pytype and node.pytype.category in CONTAINERS
            if is_container and not others and node.weight == 1 and node.length:
                self._watched.setdefault(node.address, _Watched(node, 0, self._number))
        for address, watched in list(self._watched.items()):
            met = walk.seen.get(address, watched.node)
            if (met.length or 0) > watched.length:
                watched.grew_at = self._number
            watched.node, watched.length = _copy_of_path(met), met.length or 0
            if met.path_id not in self._followed and watched.grew_at <= self._number - _IDLE_WALKS:
                del self._watched[address]
        idle = [address for address, each in self._watched.items() if each.node.path_id not in self._followed]
        for address in idle[:-_MOST_CANDIDATES]:
            del self._watched[address]

    def _progress(self, stacks: list[list[Frame]], walk: Walk) -> Record:
        loops = self._loops.running(stacks, walk.nodes)
        new = {str(key): record for key, (record, _) in loops.items() if key not in self._known_loops}
        self._known_loops = set(loops)
        return {"new_loops": new, "loops": {str(key): done for key, (_, done) in loops.items()}}

    def _piling_up(self) -> Record:
        """Returns, once each, the lines that pile up threads or children, stop the collector, or compile."""
        python, files = self._heap.python, self._names.files
        counts = {"thread_starts": len(python.threads()), "process_starts": _children(python.memory.pid)}
        found = {}
        for name, count in counts.items():
            self._least_counts[name] = least = min(self._least_counts.get(name, count), count)
            if count >= least + _PILED_UP and name not in self._reported:
                found[name] = statements.starting_calls(files, self._names.users_paths(), _STARTERS[name])
        if python.collector_is_off() and "collector_stops" not in self._reported:
            found["collector_stops"] = statements.collector_stops(files, self._names.users_paths())
        if "compilations" not in self._reported and self._number >= _PILED_UP:
            found["compilations"] = callers.compiling_again(files, self._names.users_paths())
        self._reported.update(found)
        return {name: list(map(site, lines)) for name, lines in found.items()}

    def _is_unexplained(self) -> bool:
        """Whether the walks miss much of the growth since the last burst of imports."""
        since = [each for each in self._recent if each[2] >= len(self._heap.modules) - _FEW_IMPORTS]
        if len(since) < 2:
            return False
        grown, found = since[-1][0] - since[0][0], since[-1][1] - since[0][1]
        return grown - found >= max(_UNEXPLAINED_BYTES, _UNEXPLAINED_SHARE * grown)

    def _search_users_objects(self, turn: Turn, stacks: list[list[Frame]]) -> None:
        """Searches them anew, ever less often, as the long search of the libraries may predate them."""
        search = self._users_search
        is_due = self._number >= self._next_users_search and not (search and search.searching)
        if is_due and not self._reached_users:
            running = roots.running_roots(self._heap, stacks, users=True)
            search = self._users_search = LibrarySearch(self._heap, running, None)
            self._users_search_gap += 1
            self._next_users_search = self._number + self._users_search_gap
        if search and search.searching:
            search.search(lambda: turn.expired)
            turn.unfinished = search.searching

    def _search_libraries(self, turn: Turn, stacks: list[list[Frame]]) -> None:
        heap = self._heap
        stale = (
            len(heap.modules) > self._searched_modules + _MANY_IMPORTS or turn.time_s >= self._next_search_s
        )
        if self._search is None or (stale and not self._search.searching):
            self._searched_modules = len(heap.modules)
            running = [*roots.running_roots(heap, stacks, True), *roots.running_roots(heap, stacks, False)]
            self._search = LibrarySearch(heap, running, self._packages_in_use(stacks))
        if self._search.searching:
            self._search.search(lambda: turn.expired)
            turn.unfinished |= self._search.searching
            watched_s = turn.time_s - (self._first_s or 0.0) + 10
            self._next_search_s = turn.time_s + (_AGE_FACTOR - 1) * watched_s

    def _packages_in_use(self, stacks: list[list[Frame]]) -> set[str]:
        """Returns the packages that are running, and those that the script imports."""
        paths = [frame.code.file for stack in stacks for frame in stack]
        script = next(iter(self._names.users_paths()), "")
        tops = {name for name in self._heap.modules.by_name if "." not in name}
        imported = {name for name in tops if self._names.files.has_word(script, name)}
        return imported | {source_of(path).package or "" for path in paths}


def _copy_of_path(node: Node) -> Node:
    """Returns a copy of a node and its ancestors, without the sizes of an earlier walk."""
    copy = None
    for step in node.path():
        copy = Node(copy, step.edge, step.key, step.address, step.pytype)
        copy.path_id, copy.is_internal = step.path_id, False
    assert copy is not None
    return copy


def _is_good(record: Record) -> bool:
    wants_call = record["origin"] != "user" and "owner" in record
    return _lines_known(record) > wants_call and not record["path"].startswith("<")


def _lines_known(record: Record) -> int:
    """Ranks a description by what it says of the lines that fill the holder. The user's calls count most."""
    return bool(record.get("sites")) + 2 * bool(record.get("put_at"))


def _rounded(amounts: Amounts) -> dict[str, int]:
    return {name: round(amount) for name, amount in amounts.items() if amount >= 0.5 and name != "members"}


def _children(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/task/{pid}/children", "rb") as file:
            return len(file.read().split())
    except OSError:
        return 0
