"""One look: walk, compare with earlier looks, and describe the few places that grew."""

from __future__ import annotations

import gc
from resource import RUSAGE_THREAD, getpagesize, getrusage
from time import monotonic, thread_time

from .heap import Heap
from .ledger import Ledger, fastest
from .libraries import Libraries
from .naming import contents_of, path_of, visible
from .roots import Roots
from .sites import find_collector_switch, find_sites, site
from .source import Source
from .tensors import gpu_allocator
from .walk import Walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .ledger import Place
    from .sites import Site
    from .turns import Turns
    from .walk import Node

# What one walk may spend. Reading an object writes its reference count, so in a forked worker it copies
# the page; that and the walk's own memory are both page faults.
_MOST_WORK = 60_000
_MOST_WALK_SECONDS = 0.25
_MOST_TOUCHED_BYTES = 16 << 20
# Beyond a first allowance, looks are declined once they have taken this share of the process's time.
_FREE_SECONDS, _MOST_TIME_SHARE = 0.35, 0.01
# A guess at what an operation in a kept autograd graph saves, used only to decide where to look.
_OPERATION_BYTES = 1 << 16
_LARGEST_REPORTED = 2
# Fewer objects than this cannot explain pages that a worker copies.
_LEAST_LARGE_COUNT = 10_000


class Looker:
    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._heap, self._ledger = Heap(), Ledger()
        self._born = monotonic()
        self._looks = self._own_objects = 0
        self._libraries = Libraries()
        self._most_work = _MOST_WORK
        self._heavy: set[int] = set()
        self._descriptions: dict[int, dict[str, object]] = {}

    def look(self) -> dict[str, object]:
        start = thread_time()
        if start > _FREE_SECONDS + _MOST_TIME_SHARE * (monotonic() - self._born):
            return {"declined": True}
        self._looks += 1
        count_before = gc.get_count()[0]
        resident_bytes = _resident_bytes()
        answer: dict[str, object] = {"look": self._looks, **self._heap.totals()}
        if not (gc.isenabled() and gc.get_threshold()[0]):
            answer["uncollected"] = count_before - self._own_objects
        walk = Walk(self._heavy)
        self._turns.run(self._steps(walk, resident_bytes, answer), walk.let_go)
        del walk
        self._own_objects += gc.get_count()[0] - count_before
        answer["cpu_microseconds"] = (thread_time() - start) * 1e6
        return answer

    def _steps(self, walk: Walk, resident_bytes: int, answer: dict[str, object]) -> Iterator[None]:
        budget = _Budget(walk, self._most_work)
        roots = Roots(walk, budget.is_spent)
        yield from roots.explore_users()
        answer.update(gpu := gpu_allocator(), covered=not budget.is_spent())
        held_bytes, users_bytes = resident_bytes + gpu.get("gpu_allocated", 0), _found_bytes(roots)
        if self._libraries.are_worth_walking(held_bytes, users_bytes):
            yield from roots.explore_libraries()
            self._libraries.walked(held_bytes, _found_bytes(roots) - users_bytes)
            answer["libraries_covered"] = not budget.is_spent()
        self._most_work = budget.most_work
        yield from self._report(roots, answer)
        yield from walk.dismantle()

    def _report(self, roots: Roots, answer: dict[str, object]) -> Iterator[None]:
        source = Source()
        places: list[Place] = []
        yield from self._ledger.enter(self._looks, roots.explored, places)
        yield from source.gather(roots.running, roots.user_owners)
        growers: list[dict[str, object]] = []
        for place in fastest(places):
            if place.recent_growth("items") > 0:
                self._heavy.update(node.id for node in place.nodes if node.is_unfinished)
            yield from self._describe(place, source)
            growers.append({"place": place.key, **self._descriptions[place.key], **_series(place)})
        answer.update(growers=growers, largest=_largest(places, source))
        if "uncollected" in answer:
            switches: list[Site] = []
            answer["collector_sites"] = switches
            yield from find_collector_switch(source, switches)

    def _describe(self, place: Place, source: Source) -> Iterator[None]:
        """A place keeps its first good description: later it may be met only under a passing name."""
        known = self._descriptions.get(place.key)
        if known and known["sites"] and not str(known["path"]).startswith("<"):
            return
        members = self._ledger.growing_members(place)
        keeper = visible(members[0])
        sites = _definition(keeper)
        if not sites:
            yield from find_sites(keeper, source, sites)
        self._descriptions[place.key] = {**_identify(members, source), "sites": sites}


class _Budget:
    def __init__(self, walk: Walk, most_work: int) -> None:
        self.most_work = most_work
        self._walk, self._checked_at = walk, 0
        self._most_faults = getrusage(RUSAGE_THREAD).ru_minflt + _MOST_TOUCHED_BYTES // getpagesize()
        self._deadline = thread_time() + _MOST_WALK_SECONDS

    def is_spent(self) -> bool:
        work = self._walk.work
        if work > self._checked_at + 200:
            self._checked_at = work
            if getrusage(RUSAGE_THREAD).ru_minflt > self._most_faults or thread_time() > self._deadline:
                # Later looks stop at the same point, and so touch much the same pages.
                self.most_work = min(self.most_work, work)
        return work >= self.most_work


def _found_bytes(roots: Roots) -> float:
    return sum(map(_rough_bytes, roots.explored))


def _rough_bytes(node: Node) -> float:
    amounts = node.amounts or {}
    return node.size + amounts.get("gpu", 0) + amounts.get("graph", 0) * _OPERATION_BYTES


def _resident_bytes() -> int:
    """Without files, and without the copying of a parent's pages."""
    with open("/proc/self/statm", "rb", buffering=0) as file:
        _, resident, from_files = map(int, file.read().split()[:3])
    return (resident - from_files) * getpagesize()


def _identify(members: list[Node], source: Source) -> dict[str, object]:
    keeper = visible(members[0])
    return {
        "path": path_of(members, source.words),
        "type": "lru_cache" if keeper.kind.form == "lru_cache" else keeper.kind.name,
        "contents": contents_of(members[0]),
    }


def _definition(node: Node) -> list[Site]:
    """A cache is filled by calls of the function that it wraps."""
    if node.code is None:
        return []
    return [site(node.code.co_filename, node.code.co_firstlineno, "cached")]


def _series(place: Place) -> dict[str, object]:
    measures = {name for amounts in place.own for name, amount in amounts.items() if amount >= 0.5}
    series = {name: [amounts.get(name, 0) + 0.0 for amounts in place.own] for name in sorted(measures)}
    if place.points[-1].count:
        series["items"] = [point.count for point in place.points]
    return {"looks": [point.look for point in place.points], "series": series}


def _largest(places: list[Place], source: Source) -> list[dict[str, object]]:
    """The containers with the most in them, which are what a forked worker copies as it reads."""
    large = [place for place in places if place.points[-1].count >= _LEAST_LARGE_COUNT]
    large.sort(key=lambda place: -place.points[-1].amounts["anon"])
    return [
        {**_identify(place.nodes, source), "items": point.count, "bytes": point.amounts["anon"]}
        for place in large[:_LARGEST_REPORTED]
        for point in place.points[-1:]
    ]
