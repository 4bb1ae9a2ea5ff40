"""Weighs the garbage that waits for Python's collector, by doing the collector's sums on its newest objects.

The census finds garbage only in pages that are new, and so not once collections have made a job level.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from itertools import chain, islice

from jobmem_exporter.base.units import KIB, MIB
from jobmem_exporter.recording.inspection import GarbageRecord
from jobmem_inspector.runtimes.cpython.garbage import unreachable
from jobmem_inspector.runtimes.cpython.heap.buffers import ObjectBuffers
from jobmem_inspector.runtimes.cpython.heap.pytypes import PyType
from jobmem_inspector.runtimes.cpython.interpreter import Interpreter
from jobmem_inspector.runtimes.cpython.python_objects import PythonObjects
from jobmem_inspector.turn import Turn

# Garbage is of no account unless this much of a process, and this share, is not known to be alive.
_LEAST_UNKNOWN_BYTES, _LEAST_UNKNOWN_SHARE = 128 * MIB, 0.5
_NOTABLE_BYTES = 16 * MIB
_FEW_IMPORTS = 10
# A survey comes when the process, or its age, has grown by this factor. A find brings so many in a row.
_FACTOR, _FOLLOW_UPS = 2.0, 8
# It goes on for as long as every few batches find this much.
_BATCH_OBJECTS, _BATCHES_IN_VAIN, _BATCH_BYTES = 2000, 3, MIB
_MOST_YOUNG_OBJECTS, _MOST_BATCHES, _MOST_REFERENCES = 25_000, 40, 200_000
_YOUNG_TRIES, _SAMPLED_ITEMS = 3, 16
# So many of a batch's largest objects are followed back to the classes that keep them.
_TRACED = 4
_MOST_TYPES = 3


class GarbageReader:
    """Decides when to take a survey, and works on it over as many turns as it needs."""

    def __init__(self, python: Interpreter, live_bytes: Callable[[], float]) -> None:
        self._python, self._live_bytes = python, live_bytes
        self._objects: PythonObjects | None = None
        self._survey: _Survey | None = None
        self._born_s: float | None = None
        self._modules, self._age_s, self._held_bytes = 0, 0.0, 0
        self._follow_ups = _FOLLOW_UPS
        self._is_following_up = False

    def read(self, turn: Turn) -> Iterator[GarbageRecord]:
        if not self._survey and self._is_due(turn):
            self._objects = self._objects or PythonObjects(self._python)
            self._survey = _Survey(self._python, self._objects)
        if not (survey := self._survey) or not self._objects:
            return
        self._objects.refresh()
        turn.unfinished = any(turn.expired for _ in survey.steps)
        has_found = survey.size_bytes >= _NOTABLE_BYTES
        if turn.unfinished:
            turn.has_lead = has_found or self._is_following_up
            return
        # A collection may have just been, so one survey in vain does not end the follow-up.
        turn.has_lead = self._is_following_up = (has_found or self._is_following_up) and self._follow_ups > 0
        self._follow_ups -= self._is_following_up
        self._survey = None
        if has_found and self._objects.is_up():
            yield survey.record()

    def _is_due(self, turn: Turn) -> bool:
        before, self._modules = self._modules, self._python.module_count()
        if self._born_s is None or self._modules - before > _FEW_IMPORTS:
            self._born_s = turn.time_s
            return False
        age_s = turn.time_s - self._born_s
        is_time = age_s >= _FACTOR * self._age_s or turn.held_bytes >= _FACTOR * self._held_bytes
        least_bytes = max(_LEAST_UNKNOWN_BYTES, _LEAST_UNKNOWN_SHARE * turn.held_bytes)
        if turn.held_bytes - self._live_bytes() < least_bytes or not (is_time or self._is_following_up):
            return False
        self._age_s, self._held_bytes = age_s, turn.held_bytes
        return True


class _Survey:
    """Nothing is scaled up: every object that is weighed has had all its references accounted for."""

    def __init__(self, python: Interpreter, objects: PythonObjects) -> None:
        self._python, self._objects, self._heap = python, objects, objects.heap
        self._edges: dict[int, array[int]] = {}
        """Of the objects that were read and are not known to be garbage, in the order of reading."""
        self._counts: dict[int, int] = {}
        self._dropped: Counter[int] = Counter()
        """How many of an object's references come from garbage."""
        self._buffers = ObjectBuffers(self._heap)
        self.size_bytes = 0.0
        self._keepers: Counter[PyType] = Counter()
        self._traced = 0
        self.steps = self._run()
        """Yields after each small step."""

    def _run(self) -> Iterator[None]:
        young = max((self._youngest() for _ in range(_YOUNG_TRIES)), key=len)
        _, middle, old = self._python.generations()
        # The young lists change all the time, so they are taken at once. Garbage in the old one stays put.
        newest = dict.fromkeys(chain(young, islice(middle, _MOST_YOUNG_OBJECTS), islice(old, 1)))
        addresses, in_vain = chain(newest, old), -(len(newest) // _BATCH_OBJECTS)
        for _ in range(_MOST_BATCHES):
            before_bytes = self.size_bytes
            has_more = yield from self._read(islice(addresses, _BATCH_OBJECTS))
            yield from self._drop(self._proven())
            in_vain = 0 if self.size_bytes - before_bytes >= _BATCH_BYTES else in_vain + 1
            if not has_more or in_vain >= _BATCHES_IN_VAIN:
                break
            self._forget_earliest()

    def _youngest(self) -> "array[int]":
        """Returns the youngest generation, or a part of it: objects come and go at its end as it is read."""
        self._python.memory.forget()
        return array("Q", islice(self._python.generations()[0], _MOST_YOUNG_OBJECTS))

    def _read(self, addresses: Iterator[int]) -> Generator[None, None, bool]:
        """Returns whether there was any object to read, and room for their references."""
        references = 0
        for address in addresses:
            if pytype := self._heap.type_of(address):
                self._edges[address] = array("Q", self._objects.counted_references(address, pytype))
                self._counts[address] = self._heap.reference_count(address)
                references += 1 + len(self._edges[address])
            if references > _MOST_REFERENCES:
                return False
            yield
        return bool(references)

    def _proven(self) -> set[int]:
        """Returns the garbage among what was read. The job ran meanwhile, so each count is read again."""
        counts = {address: count - self._dropped[address] for address, count in self._counts.items()}
        if not (found := unreachable(self._edges, counts)):
            return found
        self._python.memory.forget()
        self._objects.refresh()
        changed = {each for each in found if self._heap.reference_count(each) != self._counts[each]}
        # C code may keep a pointer that no count includes, which makes its owner look like a cycle.
        return unreachable(self._edges, counts, changed | (found & self._objects.variables().keys()))

    def _drop(self, garbage: set[int]) -> Iterator[None]:
        """Weighs the garbage, and what would be freed with it though the collector does not track it."""
        waiting = [(address, self._edges.pop(address)) for address in garbage]
        referrers: dict[int, list[int]] = {}
        sizes: dict[int, float] = {}
        while waiting:
            address, referents = waiting.pop()
            self._counts.pop(address, None)
            self._dropped.pop(address, None)
            sizes[address] = self._weigh(address)
            for each in referents:
                if not (pytype := self._heap.type_of(each)) or self._is_small_leaf(each, pytype):
                    continue
                referrers.setdefault(each, []).append(address)
                if each in garbage or each in sizes:
                    continue
                self._dropped[each] += 1
                is_free = self._dropped[each] == self._heap.reference_count(each)
                if is_free and not self._objects.is_tracked(each, pytype):
                    waiting.append((each, array("Q", self._objects.counted_references(each, pytype))))
            yield
        self.size_bytes += sum(sizes.values())
        for address in sorted(sizes, key=sizes.__getitem__, reverse=True)[:_TRACED]:
            self._trace(address, referrers)

    def _is_small_leaf(self, address: int, pytype: PyType) -> bool:
        """Whether it is weighed with its owner. Only a type's descriptors are leaves with references."""
        is_leaf = pytype.is_leaf and address not in self._counts
        return is_leaf and self._heap.own_bytes(address, pytype) < KIB

    def _weigh(self, address: int) -> float:
        """Returns an object's bytes, with its buffers and the small leaves that it alone refers to."""
        heap = self._heap
        if not (pytype := heap.type_of(address)):
            return 0.0  # The collector has come.
        size_bytes: float = heap.own_bytes(address, pytype)
        if pytype.is_leaf:
            return size_bytes - self._buffers.reader.untouched_bytes(address, int(size_bytes))
        if heap.length(address, pytype):
            for _, _, value, weight in heap.references(address, pytype, _SAMPLED_ITEMS):
                of = heap.type_of(value)
                if of and heap.reference_count(value) == 1 and self._is_small_leaf(value, of):
                    size_bytes += weight * heap.own_bytes(value, of)
        # A buffer whose owners are not known may belong to live objects too.
        buffers = (each for each in self._buffers.of(address, pytype) if each.owners)
        return size_bytes + sum(each.amounts.get("anon", 0) / each.owners for each in buffers)

    def _trace(self, address: int, referrers: dict[int, list[int]]) -> None:
        """Counts the classes of the garbage that leads to an object, the nearest first."""
        met, types = {address: None}, {}
        waiting = [address]
        for each in waiting:
            pytype = self._heap.type_of(each)
            if pytype and pytype.is_class and pytype.source.origin != "standard":
                types[pytype] = 1
            new = dict.fromkeys(other for other in referrers.get(each, ()) if other not in met)
            met |= new
            waiting += new
        self._keepers.update(types)
        self._traced += bool(types)

    def _forget_earliest(self) -> None:
        """Bounds our memory. Objects that were made far apart are seldom in one cycle."""
        for address in list(self._edges)[: -_BATCHES_IN_VAIN * 2 * _BATCH_OBJECTS]:
            del self._edges[address], self._counts[address]

    def record(self) -> GarbageRecord:
        keepers = [pytype for pytype, count in self._keepers.most_common() if 2 * count >= self._traced]
        named = next((each for each in self._objects.variables().values() if each.pytype in keepers), None)
        if named and named.pytype:
            keepers.insert(0, named.pytype)
        names = dict.fromkeys(self._objects.type_name(each.address) for each in keepers)
        return GarbageRecord(
            round(self.size_bytes),
            tuple(names)[:_MOST_TYPES],
            self._objects.variable_of(named.address) if named else None,
            self._python.collector_is_off(),
        )
