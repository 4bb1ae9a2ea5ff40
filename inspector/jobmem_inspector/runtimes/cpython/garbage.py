"""Proves objects to be garbage as the collector does: all their references come from one another."""

from array import array
from collections import Counter, deque
from collections.abc import Generator, Iterable
from itertools import chain
from typing import Protocol

from jobmem_inspector.native.managed import Proof

# A figure of matplotlib is some thousands. These take about 6 MiB.
_MOST_OBJECTS = 30_000
_OBJECTS_PER_STEP = 100


class CountedObjects(Protocol):
    def referents(self, address: int) -> list[int]: ...
    def reference_count(self, address: int) -> int: ...
    def is_collected(self, address: int) -> bool: ...


def try_as_garbage(python: CountedObjects, start: int) -> Generator[None, None, Proof]:
    """Returns the proof. A reference that is missed makes garbage look alive, never the other way round."""
    edges: dict[int, array[int]] = {}
    counts: dict[int, int] = {}
    waiting, hidden = deque([start]), set()
    while waiting and len(edges) < _MOST_OBJECTS:
        if (address := waiting.popleft()) in edges:
            continue
        edges[address] = array("Q", python.referents(address))
        counts[address] = python.reference_count(address)
        waiting.extend(edges[address][: max(0, _MOST_OBJECTS - len(waiting))])
        if edges[address] and not python.is_collected(address):
            hidden.add(address)
        if not len(edges) % _OBJECTS_PER_STEP:
            yield
    if _is_kept(start, edges, counts):
        return Proof(False, cut_short=bool(waiting))
    seen = {address: referents for address, referents in edges.items() if address not in hidden}
    return Proof(True, not hidden or not _is_kept(start, seen, counts))


def _is_kept(start: int, edges: "dict[int, array[int]]", counts: dict[int, int]) -> bool:
    return start not in unreachable(edges, counts) or not counts[start]


def unreachable(
    edges: "dict[int, array[int]]", counts: dict[int, int], alive: Iterable[int] = ()
) -> set[int]:
    """Returns those of the counted objects that neither another object nor one of `alive` leads to."""
    inner = Counter(filter(counts.__contains__, chain.from_iterable(edges.values())))
    waiting = [*alive, *(address for address, count in counts.items() if count > inner[address])]
    rest = counts.keys() - waiting
    while waiting and rest:
        new = rest.intersection(edges.get(waiting.pop(), ()))
        rest -= new
        waiting += new
    return rest
