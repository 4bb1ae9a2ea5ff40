"""Finds what the job's names keep alive, as a tree in which each object hangs from its nearest name.

A node holds an object's `id` and never the object. After a pause it is found again from its parent.
"""

from __future__ import annotations

from heapq import heappop, heappush
from sys import getrefcount
from types import CodeType, FunctionType

from .contents import ATTRIBUTE, CONTAINERS, HIDDEN, ITEM, length, parts
from .kinds import IGNORED, SCALAR, Kind
from .measures import MEASURES, attributes
from .tensors import Tensors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterator, Sequence
    from typing import Any

    from .contents import Part
    from .measures import Amounts

# Smaller strings and numbers are only added to their owner's size.
_NAMED_SCALAR_BYTES = 4096
# Items to read from a container: fewer when it is one of many.
_MOST_SAMPLED, _LEAST_SAMPLED, _SAMPLED_AMONG_SIBLINGS = 128, 8, 1024
# A record is read whole, as its one large field could be anywhere.
_LEAST_DICT_SAMPLED = 32
# Two figures or models measured to the end say more than a hundred barely begun.
_HEAVY_SAMPLED = 2
_MOST_DEPTH = 40
# An object that cannot be found again gets one more try, this many levels later, when it may have an alias.
_RETRY_COST = 12.0
# The container's reference to an item and ours. Any more mean that the item is shared.
_OWN_REFERENCES = 5
_MOST_ALIASES = 8
_GC_HEADER_BYTES = 16


class Node:
    """An object. `size` and `amounts` are multiplied by `weight`, the number that it stands for."""

    __slots__ = (
        "aliases", "amounts", "children", "code", "cost", "count", "depth", "how", "id", "is_shared",
        "is_unfinished", "key", "kind", "parent", "sampled", "scalar", "siblings", "size", "weight",
    )  # fmt: skip

    def __init__(self, parent: Node | None, how: str, key: Any, kind: Kind, identity: int, weight: float):
        self.parent, self.how, self.key, self.kind, self.id = parent, how, key, kind, identity
        self.weight = weight
        self.depth: int = parent.depth + 1 if parent else 0
        self.size = self.cost = 0.0
        self.siblings = 1
        self.is_unfinished = self.is_shared = False
        self.sampled = 0
        """The `id` of the sampled item that it lies in. Met from two, it is shared and counts once."""
        self.count: int | None = None
        self.amounts: Amounts | None = None
        self.code: CodeType | None = None
        self.scalar: Kind | None = None
        self.children: Sequence[Node] = ()
        self.aliases: tuple[tuple[Node, str, Any], ...] = ()


class Root(Node):
    """A thread's stack, a module or a class. `owner` is the module's globals or the class."""

    __slots__ = ("owner", "read")

    def __init__(self, name: str, owner: Any, read: Callable[[], list[Part]], cost: float = 0.0) -> None:
        super().__init__(None, "root", name, _ROOT_KIND, 0, 1.0)
        self.owner, self.read, self.cost = owner, read, cost


_ROOT_KIND = Kind(object)


class Walk:
    def __init__(self, heavy: Container[int]) -> None:
        """`heavy` has the `id`s of containers whose items were too large for earlier walks to get through."""
        self._heavy, self.heavy_met = heavy, 0
        self.work = 0
        """How many references it has followed."""
        self.classes: list[type] = []
        """Those met and not yet taken by the caller."""
        self._kinds: dict[int, Kind] = {}
        self._seen: dict[int, Node | None] = {}
        self._held: dict[int, Any] = {}
        self._read_again: set[int] = set()
        self._waiting: list[tuple[float, int, Node]] = []
        self._made: list[Node] = []
        self._batches: list[list[Node]] = []
        self._tensors = Tensors()
        self._with_functions = True
        self._has_new_aliases = False

    def exclude(self, value: object) -> bool:
        """Keep the walk out of it. False if it was met before."""
        new = id(value) not in self._seen
        self._seen.setdefault(id(value))
        return new

    def let_go(self) -> None:
        self._held.clear()
        self._read_again.clear()

    def explore(self, roots: list[Root], enough: Callable[[], bool], with_functions: bool) -> Iterator[None]:
        """Nearest first, until nothing is left or it has done `enough`. Then each size includes all below."""
        self._with_functions = with_functions
        self._made = list(roots)
        self._batches.append(self._made)
        self._waiting = sorted((root.cost, order, root) for order, root in enumerate(roots))
        while self._waiting and not enough():
            cost, order, node = heappop(self._waiting)
            if cost > node.cost and self._has_new_aliases:
                self._has_new_aliases = False
                self._read_again.clear()
            if isinstance(node, Root) or self._find(node):
                self._expand(node)
            elif cost == node.cost:
                heappush(self._waiting, (cost + _RETRY_COST, order, node))
            yield
        for _, _, node in self._waiting:
            node.is_unfinished = True
        for order, node in enumerate(reversed(self._made)):
            _add_to_parent(node)
            if not order % 1000:
                yield

    def dismantle(self) -> Iterator[None]:
        """Nodes refer to one another. Left to the job's collector, they would cost it a pause."""
        for nodes in self._batches:
            while nodes:
                for node in nodes[-1000:]:
                    node.children = node.aliases = ()
                    self._seen.pop(node.id, None)
                del nodes[-1000:]
                yield

    def _parts(self, node: Node) -> list[Part]:
        try:
            if isinstance(node, Root):
                return node.read()
            if not self._find(node):
                return []
            sample = max(_LEAST_SAMPLED, min(_MOST_SAMPLED, _SAMPLED_AMONG_SIBLINGS // node.siblings))
            if node.id in self._heavy:
                sample = _HEAVY_SAMPLED
                self.heavy_met += 1
            elif node.kind.form == "dict":
                sample = max(sample, _LEAST_DICT_SAMPLED)
            return parts(self._held[node.id], node.kind, node.count or 0, sample)
        except Exception:  # An object that is half built or unlike its kind is left unexplored.
            return []

    def _find(self, node: Node) -> bool:
        """Through its parent or, as that may be a function that has since returned, through an alias."""
        for owner in (node.parent, *(owner for owner, _, _ in node.aliases)):
            if node.id not in self._held and owner is not None and id(owner) not in self._read_again:
                self._read_again.add(id(owner))
                for _, _, pairs in self._parts(owner):
                    self._held.update((id(value), value) for _, value in pairs if id(value) in self._seen)
        return node.id in self._held and type(self._held[node.id]) is node.kind.cls

    def _expand(self, node: Node) -> None:
        kinds, first = self._kinds, len(self._made)
        for how, stands_for, pairs in self._parts(node):
            self.work += len(pairs) + 1
            weight = node.weight * stands_for
            siblings = node.siblings * (len(pairs) if how == ITEM else 1)
            for key, value in pairs:
                kind = kinds.get(id(type(value)))
                if kind is None:
                    kind = kinds[id(type(value))] = Kind(type(value))
                form = kind.form
                if form is IGNORED or (form == "function" and not self._with_functions):
                    continue
                if form == "class":
                    if self.exclude(value):
                        self.classes.append(value)
                    continue
                share = weight
                if weight > 1 and (form is SCALAR or form == "ndarray"):
                    others = getrefcount(value) - _OWN_REFERENCES
                    share = max(1.0, weight / others) if others > 1 else weight
                if form is SCALAR and (size := kind.size_of(value)) < _NAMED_SCALAR_BYTES:
                    node.size += size * share
                    node.scalar = kind if how == ITEM else node.scalar
                elif id(value) not in self._seen:
                    self._add(Node(node, how, key, kind, id(value), share), value, siblings, stands_for)
                elif (known := self._seen[id(value)]) is not None:
                    self._meet_again(known, node, how, key, weight)
        node.children = self._made[first:] or ()

    def _meet_again(self, known: Node, owner: Node, how: str, key: Any, weight: float) -> None:
        if weight > 1:
            known.is_shared = known.is_shared or known.sampled not in (0, owner.sampled)
        elif len(known.aliases) < _MOST_ALIASES:
            known.aliases += ((owner, how, key),)
            self._has_new_aliases = True

    def _add(self, node: Node, value: Any, siblings: int, stands_for: float) -> None:
        assert node.parent is not None
        if node.how == ATTRIBUTE and type(node.key) is not str:
            node.how, node.key = HIDDEN, None
        kind = node.kind
        node.sampled = node.parent.sampled or (node.id if stands_for > 1 else 0)
        try:
            node.count = length(value, kind)
            node.size = (kind.size_of(value) + _GC_HEADER_BYTES) * node.weight
            if kind.native or kind.form in MEASURES:
                self._measure(node, value)
        except Exception:  # A sparse tensor has no storage, and a C type's `__sizeof__` may fail.
            pass
        if node.count == 0 and kind.form in CONTAINERS and kind.dict_of is None:
            node.parent.size += node.size
            return
        if kind.form == "lru_cache":
            wrapped = attributes(value, kind).get("__wrapped__")
            node.code = wrapped.__code__ if type(wrapped) is FunctionType else None
        self._seen[node.id] = node
        self._made.append(node)
        if kind.form is not SCALAR and node.depth < _MOST_DEPTH:
            node.siblings = siblings
            # A long container is the likeliest holder, so its items go ahead of their turn.
            node.cost = node.parent.cost + (0.25 if stands_for > 1 else 1.0)
            self._held[node.id] = value
            heappush(self._waiting, (node.cost, len(self._made), node))

    def _measure(self, node: Node, value: Any) -> None:
        kind = node.kind
        if kind.form == "tensor":
            amounts = self._tensors.measure(value, kind, node.weight)
        else:
            amounts = MEASURES[kind.form](value, kind) if kind.form in MEASURES else {}
        node.size += amounts.pop("anon", 0) * node.weight
        if kind.native:
            amounts["native"] = 1
        node.amounts = {name: amount * node.weight for name, amount in amounts.items()}


def _add_to_parent(node: Node) -> None:
    parent = node.parent
    if parent is None:
        return
    scale = 1 / node.weight if node.is_shared else 1
    parent.size += node.size * scale
    parent.is_unfinished = parent.is_unfinished or node.is_unfinished
    if node.amounts:
        if parent.amounts is None:
            parent.amounts = {}
        for name, amount in node.amounts.items():
            parent.amounts[name] = parent.amounts.get(name, 0) + amount * scale
