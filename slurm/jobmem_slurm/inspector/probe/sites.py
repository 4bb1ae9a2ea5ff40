"""Finds the lines that fill a holder. Each of its names is sought only where it means that object."""

from __future__ import annotations

from .bytecode import ASSIGNED, PASSED, READ, VERBS, maker
from .contents import ATTRIBUTE, ITEM, VARIABLE
from .kinds import name_of
from .naming import contents_of
from .origins import STANDARD, origin_of_file, origin_of_module, short_path
from .source import codes_of, nested
from .walk import Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType
    from typing import Any

    from .bytecode import Symbol, Use
    from .source import Source
    from .walk import Node

    Found = list[tuple[CodeType, Use]]
    Site = dict[str, object]

_MOST_SITES = 3
# How far above a holder to look, as `queue.put` fills `queue.queue` and `frame.append` a block inside it.
_MOST_CLIMBED = 3
_COPIERS = ("copy", "clone", "deepcopy")
_MAKES = {
    **{name: (name,) for name in ("int", "float", "str", "bytes", "tuple", "list", "dict")},
    **{
        "item": ("int", "float"),
        "len": ("int",),
        "repr": ("str",),
        "tolist": ("list",),
        "numpy": ("ndarray",),
    },
}
_CONSTRUCTORS = ("__init__", "__post_init__", "__new__", "__setstate__")


def find_sites(node: Node, source: Source, sites: list[Site]) -> Iterator[None]:
    found: Found = []
    for _ in range(_MOST_CLIMBED):
        named = node
        keys: list[str] = []
        while named.how == ITEM and named.parent is not None:
            keys.insert(0, "[" + named.key if type(named.key) is str else "[")
            named = named.parent
        if named.parent is None:
            break
        names = ((named.parent, named.how, named.key), *named.aliases)
        for owner, how, key in names:
            yield from _uses_of(owner, how, key, tuple(keys), source, found)
        if keys:  # It may also go by a name of its own, as the variable of a loop over its container.
            for owner, how, key in node.aliases:
                yield from _uses_of(owner, how, key, (), source, found)
        found = [(code, use) for code, use in found if _fills(node, use)]
        found = [(code, use) for code, use in found if origin_of_file(code.co_filename) != STANDARD]
        if found or (named.how == ATTRIBUTE and origin_of_module(named.parent.kind.module) != STANDARD):
            break
        node = named.parent
    # Of several lines, drop those that run once as the holder is set up, and those that add something else.
    looping = {"<module>", *(code.co_name for code, use in found if use.in_loop)}
    repeated = [(code, use) for code, use in found if use.in_loop or code.co_name not in looping]
    found = [(code, use) for code, use in repeated if code.co_name not in _CONSTRUCTORS] or found
    found = [(code, use) for code, use in found if _could_make(node, use)] or found
    lines = {(code.co_filename, use.line): _verb(use) for code, use in found}
    sites += [site(file, line, verb) for (file, line), verb in sorted(lines.items())[:_MOST_SITES]]


def find_collector_switch(source: Source, sites: list[Site]) -> Iterator[None]:
    found: Found = []
    yield from source.scan(source.users, "disable", found)
    lines = {(code.co_filename, use.line) for code, use in found if use.symbol == ("gc", "disable")}
    sites += [site(file, line, "switched off") for file, line in sorted(lines)[:_MOST_SITES]]


def site(file: str, line: int, verb: str) -> Site:
    return {"file": short_path(file), "line": line, "verb": verb}


def _verb(use: Use) -> str:
    return "made" if maker(use.other) == "cycle" else use.verb


def _fills(node: Node, use: Use) -> bool:
    if use.verb == ASSIGNED:
        return node.kind.name == maker(use.other) == "cycle"
    return use.verb not in (PASSED, READ)


def _could_make(node: Node, use: Use) -> bool:
    """False if what this line adds is plainly not what the holder is full of."""
    made_by, amounts = maker(use.other), node.amounts or {}
    if made_by in _COPIERS:
        return "views" not in amounts and "shmem" not in amounts
    if made_by == "detach":
        return "graph" not in amounts
    if made_by in _MAKES and use.verb not in ("extended", "updated"):
        return (contents_of(node) or node.kind.name) in _MAKES[made_by]
    return True


def _uses_of(owner: Node, how: str, key: Any, keys: Symbol, source: Source, found: Found) -> Iterator[None]:
    if how == VARIABLE:
        code, name = key
        codes = [inner for inner in nested(code) if inner is code or name in inner.co_freevars]
        yield from _follow(codes, name, keys, _is_bare, source, found)
        return
    if how != ATTRIBUTE or type(key) is not str:
        return
    count = len(found)
    if not isinstance(owner, Root):
        yield from _follow(codes_of(owner.kind.cls), key, keys, _is_on_self, source, found)
        # From outside its class, it is `anything.name`, where that is not some other class's `self`.
        holder = owner.key[1] if owner.how == VARIABLE else owner.key
        outside: Callable[[CodeType, Symbol], bool] = lambda code, before: before[-1:] == (holder,)  # noqa: E731
        yield from _follow(source.users, key, keys, outside, source, found)
        if all(use.verb in (ASSIGNED, PASSED, READ) for _, use in found[count:]):
            yield from _follow(source.users, key, keys, _is_on_another, source, found)
    elif type(owner.owner) is dict:
        file = owner.owner.get("__file__")
        codes = codes_of(owner.owner) + source.users
        own = {id(code) for code in codes if type(file) is not str or file.endswith(code.co_filename)}
        module = owner.key.rpartition(".")[2]

        def is_global(code: CodeType, before: Symbol) -> bool:
            if before:
                return bool(before[-1] == module)
            return id(code) in own and key not in code.co_varnames + code.co_freevars + code.co_cellvars

        yield from _follow(codes, key, keys, is_global, source, found)
    else:
        methods, named = codes_of(owner.owner), (name_of(owner.owner),)
        yield from _follow(methods, key, keys, lambda code, before: bool(before), source, found)
        yield from _follow(source.users, key, keys, lambda code, before: before[-1:] == named, source, found)


def _is_on_self(code: CodeType, before: Symbol) -> bool:
    return before == ("self",) or (len(before) == 1 and before == code.co_varnames[: code.co_argcount][:1])


def _is_on_another(code: CodeType, before: Symbol) -> bool:
    return bool(before) and before != ("self",)


def _follow(
    codes: list[CodeType],
    name: str,
    keys: Symbol,
    means_it: Callable[[CodeType, Symbol], bool],
    source: Source,
    found: Found,
    calls_left: int = 2,
) -> Iterator[None]:
    """Add the uses of `name[keys]`, here and in the user's functions that it is passed to."""
    uses: Found = []
    yield from source.scan(codes, name, uses)
    for code, use in uses:
        if name not in use.symbol:
            continue
        at = len(use.symbol) - 1 - use.symbol[::-1].index(name)
        after = use.symbol[at + 1 :]
        if len(after) > len(keys) or not means_it(code, use.symbol[:at]) or not _same_keys(after, keys):
            continue
        if use.verb == PASSED and use.other[-1:] in (("heappush",), ("insort",)) and not use.position:
            use.verb = VERBS[use.other[-1]]
        if use.verb == PASSED and use.other and calls_left:
            callees = [callee for callee in source.users if callee.co_name == use.other[-1]]
            if len(callees) == 1:
                parameters = callees[0].co_varnames[: callees[0].co_argcount]
                position = use.position + (parameters[:1] in (("self",), ("cls",)))
                for parameter in parameters[position : position + 1]:
                    rest = keys[len(after) :]
                    yield from _follow(callees, parameter, rest, _is_bare, source, found, calls_left - 1)
        elif len(after) == len(keys):
            found.append((code, use))


def _is_bare(code: CodeType, before: Symbol) -> bool:
    return not before


def _same_keys(spelt: Symbol, keys: Symbol) -> bool:
    return all(
        key.startswith("[") and (key == keys[at] or "[" in (key, keys[at])) for at, key in enumerate(spelt)
    )
