"""Spells a holder's path. A key or an attribute could be data, so it appears only if the source has it."""

from __future__ import annotations

from .contents import ATTRIBUTE, HIDDEN, ITEM, VARIABLE
from .kinds import OPAQUE, bases_of, members_of
from .source import codes_of, words_of
from .walk import Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .walk import Node

_MOST_WORD_LENGTH = 60


def visible(node: Node) -> Node:
    """The object itself, or the one that keeps it where no name reaches: a cache, a cycle, a bound method."""
    while node.how == HIDDEN and node.parent is not None:
        node = node.parent
    if node.kind.native and node.kind.form == OPAQUE:
        # A part of a library's object, as a block is of a DataFrame.
        package, above = node.kind.module.partition(".")[0], node.parent
        while (
            above is not None
            and above.parent
            and above.kind.module.partition(".")[0] in (package, "builtins")
        ):
            node, above = node if above.kind.module == "builtins" else above, above.parent
    return node


def path_of(members: list[Node], words: set[str]) -> str:
    """The path that the members share, with `*` where they differ."""
    steps = []
    nodes = [visible(node) for node in members]
    while (node := nodes[0]).parent is not None:
        agreed = node.how != ITEM or all(other.key == node.key for other in nodes)
        steps.append(_step(node, node.parent, words) if agreed else "[*]")
        if node.how == VARIABLE and node.parent.kind.form == "coroutine":
            break  # The way through the event loop would tell the user nothing.
        nodes = [other.parent for other in nodes if other.parent is not None]
    path: str = (node.key if node.parent is None else "") + "".join(reversed(steps))
    return path.replace("._modules.", ".").replace("._modules[", "[").lstrip(".")


def contents_of(node: Node) -> str | None:
    """The type of the items that take the most room."""
    sizes: dict[str, float] = {}
    for child in node.children:
        if child.how == ITEM:
            sizes[child.kind.name] = sizes.get(child.kind.name, 0) + child.size
    return max(sizes, key=sizes.__getitem__) if sizes else node.scalar.name if node.scalar else None


def _step(node: Node, parent: Node, words: set[str]) -> str:
    key = node.key
    if node.how == VARIABLE:
        if parent.parent is None and key[1] == "self":
            return f"<{node.kind.name}>"
        return f".{key[1]}"
    if node.how == ATTRIBUTE:
        known = key in words or key == "__dict__" or isinstance(parent, Root) or _class_spells(parent, key)
        return f".{key}" if known and key.isidentifier() and len(key) <= _MOST_WORD_LENGTH else ".*"
    if node.how != ITEM:
        return ".*"
    if type(key) is int:
        return f"[{key}]"
    if type(key) is str and len(key) <= _MOST_WORD_LENGTH:
        owner = parent.parent
        if key in words or (owner is not None and parent.how == ATTRIBUTE and _class_spells(owner, key)):
            is_submodule = (
                parent.key == "_modules" and key.isidentifier()
            )  # PyTorch shows it as an attribute.
            return f".{key}" if is_submodule else f"[{key!r}]"
    return "[*]"


def _class_spells(node: Node, word: str) -> bool:
    cls = node.kind.cls
    if any(word in members_of(base) for base in bases_of(cls)):
        return True
    return any(word in words_of(code) for code in codes_of(cls))
