"""Compares one look's tree with earlier ones, to find the places whose own contents grow.

A place is a path with its indices and keys left out, so `steps[*].results` is one place with several
members. Growth belongs to the deepest place that has not gained members: a list that gains arrays is the
holder, not the arrays, and not the object that owns the list.
"""

from __future__ import annotations

from marshal import dumps, loads
from math import log

from .contents import ATTRIBUTE, HIDDEN, VARIABLE
from .kinds import OBJECT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .measures import Amounts
    from .walk import Node, Root

# The least of each measure that is worth remembering, and the least growth that is worth reporting.
_LEAST = {
    "anon": 16384, "shmem": 16384, "gpu": 16384, "graph": 8, "native": 8, "files": 1, "threads": 1,
    "processes": 1, "bottomless": 1, "views": 8, "items": 2,
}  # fmt: skip
_MOST_PLACES = 2000
_MOST_POINTS = 10
_MEMBERS_FOLLOWED = 128
# A variable of a function that is not always running is missed by some looks.
_LOOKS_MISSED = 4
_RECENT_POINTS = 4
_REPORTED_PER_MEASURE = 3
# A place's growth is its parent's when new members explain this much of it, on a log scale.
_BY_NEW_MEMBERS = 0.25


class Point:
    __slots__ = ("amounts", "count", "look", "members", "parent")

    def __init__(self, look: int, parent: int, members: float, count: float, amounts: Amounts) -> None:
        self.look, self.parent, self.members, self.count, self.amounts = look, parent, members, count, amounts


class Place:
    """`own` has, for each of `points`, the amounts that no deeper place accounts for."""

    __slots__ = ("children", "key", "nodes", "own", "points")

    def __init__(self, key: int, nodes: list[Node], points: list[Point]) -> None:
        self.key, self.nodes, self.points = key, nodes, points
        self.children: list[Place] = []
        self.own: list[Amounts] = []

    def recent_growth(self, measure: str) -> float:
        if measure == "items":
            return self.points[-1].count - self.points[-_RECENT_POINTS:][0].count
        recent = [amounts.get(measure, 0) for amounts in self.own[-_RECENT_POINTS:]]
        return recent[-1] if measure == "bottomless" else recent[-1] - recent[0]


class Ledger:
    """Between looks it keeps only bytes and numbers, which do not count towards the job's next collection."""

    def __init__(self) -> None:
        self._history: dict[int, bytes] = {}
        self._last_met: dict[int, int] = {}
        self._objects: dict[int, bytes] = {}  # By `id` and type: its place and its length.
        self._sizes: dict[int, float] = {}
        self._earlier_sizes: dict[int, float] = {}

    def enter(self, look: int, roots: list[Root], holders: list[Place]) -> Iterator[None]:
        """Record the tree, and put in `holders` every place that growth could belong to."""
        earlier, self._objects = self._objects, {}
        self._earlier_sizes, self._sizes = self._sizes, {}
        top, entered = Place(0, list(roots), []), 0
        waiting = [top]
        for parent in waiting:
            groups: dict[object, list[Node]] = {}
            for member in parent.nodes:
                for node in member.children:
                    groups.setdefault(_label(member, node), []).append(node)
                yield
            for label, nodes in groups.items():
                if entered < _MOST_PLACES and _matters(nodes):
                    key = self._key(hash((parent.key, label)), nodes, earlier, look)
                    if self._last_met.get(key) != look:
                        entered += 1
                        waiting.append(self._record(key, nodes, parent, look))
                yield
        for key in [key for key, met in self._last_met.items() if met <= look - _LOOKS_MISSED]:
            del self._history[key], self._last_met[key]
        holders += top.children
        for place in holders:
            holders += _settle(place)
            yield

    def _key(self, by_path: int, nodes: list[Node], earlier: dict[int, bytes], look: int) -> int:
        """The nearest name for an object changes with what is running, but its place must not."""
        node = nodes[0]
        if len(nodes) > 1 or not (node.count or node.kind.form == OBJECT):
            return by_path
        identity, count = hash((node.id, id(node.kind.cls))), node.count or 0
        known, earlier_count = loads(earlier[identity]) if identity in earlier else (by_path, 0)
        key = known if earlier_count <= count and self._last_met.get(known) != look else by_path
        self._objects[identity] = dumps((key, count))
        return key

    def _record(self, key: int, nodes: list[Node], parent: Place, look: int) -> Place:
        members = sum(node.weight for node in nodes)
        count = sum(node.weight * (node.count or 0) for node in nodes)
        rows = loads(self._history[key])[1 - _MOST_POINTS :] if key in self._history else []
        rows.append((look, parent.key, members, count, _amounts(nodes)))
        self._history[key], self._last_met[key] = dumps(rows), look
        if len(nodes) > 1:
            self._sizes.update((node.id, _bulk(node)) for node in nodes[:_MEMBERS_FOLLOWED])
        parent.children.append(Place(key, nodes, [Point(*row) for row in rows]))
        return parent.children[-1]

    def growing_members(self, place: Place) -> list[Node]:
        """Those that have a real part in its latest growth, the largest part first."""
        nodes = place.nodes[:_MEMBERS_FOLLOWED]
        rises = {node.id: _bulk(node) - self._earlier_sizes.get(node.id, 0) for node in nodes}
        most = max(rises.values())
        chosen = [node for node in nodes if rises[node.id] >= most / 10] if most > 0 else nodes
        return sorted(chosen, key=lambda node: -rises[node.id])


def fastest(holders: list[Place]) -> list[Place]:
    """The few that have lately grown most, by each measure."""
    chosen: dict[int, Place] = {}
    holders = [
        place
        for place in holders
        if place.own[-1] != place.own[0] or place.recent_growth("items") or "bottomless" in place.own[-1]
    ]
    for measure, least in _LEAST.items():
        rising = [(place.recent_growth(measure), place.key, place) for place in holders]
        for growth, key, place in sorted(rising, reverse=True)[:_REPORTED_PER_MEASURE]:
            if growth >= least:
                chosen[key] = place
    return list(chosen.values())


def _bulk(node: Node) -> float:
    return node.size + sum((node.amounts or {}).values())


def _amounts(nodes: list[Node]) -> Amounts:
    amounts = {"anon": sum(node.size for node in nodes)}
    for node in nodes:
        for name, amount in node.amounts.items() if node.amounts else ():
            amounts[name] = amounts.get(name, 0) + amount
    return amounts


def _matters(nodes: list[Node]) -> bool:
    return any(amount >= _LEAST[name] for name, amount in _amounts(nodes).items())


def _label(parent: Node, node: Node) -> object:
    if node.how == ATTRIBUTE:
        return (parent.key, node.key) if parent.parent is None else node.key
    if node.how == VARIABLE:
        return id(node.key[0]), node.key[1]
    return id(node.kind.cls) if node.how == HIDDEN else node.how


def _settle(place: Place) -> list[Place]:
    """Work out the place's own amounts, and return the children that keep theirs."""
    own = {point.look: dict(point.amounts) for point in place.points}
    keepers = [child for child in place.children if not _grows_by_members(child)]
    for child in keepers:
        for point in child.points:
            if point.parent == place.key and point.look in own:
                for name, amount in point.amounts.items():
                    own[point.look][name] = own[point.look].get(name, 0) - amount
    place.own = list(own.values())
    return keepers


def _grows_by_members(place: Place) -> bool:
    node = place.nodes[0]
    if node.how == HIDDEN and node.parent and node.parent.kind.form == "ndarray":
        return True  # What a view keeps is the view's.
    first, last = place.points[0], place.points[-1]
    if last.members <= first.members:
        return False
    before, after = sum(first.amounts.values()), sum(last.amounts.values())
    return log(last.members / first.members) >= _BY_NEW_MEMBERS * log(max(after, 1) / max(before, 1))
