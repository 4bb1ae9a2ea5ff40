"""What an object refers to. Large containers are sampled, at the same places on every look."""

from __future__ import annotations

from gc import get_referents
from itertools import islice
from types import FrameType

from .frames import variables_of
from .kinds import OPAQUE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from .kinds import Kind

    # How the objects are reached, how many each stands for, and each with its name, key or index.
    Part = tuple[str, float, list[tuple[Any, Any]]]

ATTRIBUTE, VARIABLE, ITEM, KEY, HIDDEN = "attribute", "variable", "item", "key", "hidden"
CONTAINERS = frozenset(("sequence", "deque", "dict", "set"))
# More attributes than this are data that someone keeps in a `__dict__`.
_MOST_ATTRIBUTES = 256
# The collector lists a bounded cache's entries all at once or not at all.
_MOST_CACHE_ENTRIES = 50_000


def length(value: Any, kind: Kind) -> int | None:
    if kind.form in CONTAINERS:
        return kind.base.__len__(value)  # type: ignore[no-any-return]
    return kind.base.cache_info(value)[3] if kind.form == "lru_cache" else None


def parts(value: Any, kind: Kind, count: int, sample: int) -> list[Part]:
    """`count` is a container's length when the look first met it."""
    found = _ITEMS[kind.form](value, kind.base, count, sample) if kind.form in _ITEMS else []
    names = kind.dict_of(value) if kind.dict_of else None
    if names is not None and names is not value and dict.__len__(names):
        if dict.__len__(names) <= _MOST_ATTRIBUTES:
            found.append((ATTRIBUTE, 1.0, list(dict.items(names))))
        else:
            found.append((ATTRIBUTE, 1.0, [("__dict__", names)]))
    if kind.slots:
        found.append((ATTRIBUTE, 1.0, list(_slots(value, kind))))
    if kind.form == OPAQUE or (kind.form in ("lru_cache", "file") and _is_listable(value, kind)):
        inner = [referent for referent in get_referents(value) if referent is not names]
        if kind.cls is FrameType:  # Some versions list its globals, which are a module's to account for.
            inner = [each for each in inner if each is not value.f_globals and each is not value.f_builtins]
        found.append(_part(HIDDEN, len(inner), ((None, inner[at]) for at in _spread(len(inner), 64))))
    return found


def _is_listable(value: Any, kind: Kind) -> bool:
    if kind.form != "lru_cache":
        return True
    _, _, bound, entries = kind.base.cache_info(value)
    return bound is None or entries <= _MOST_CACHE_ENTRIES


def _slots(value: Any, kind: Kind) -> Iterator[tuple[str, Any]]:
    for name, read in kind.slots:
        try:
            yield name, read(value)
        except AttributeError:
            continue


def _part(how: str, count: int, pairs: Iterable[tuple[Any, Any]]) -> Part:
    chosen = list(pairs)
    return how, count / len(chosen) if chosen else 1.0, chosen


def _spread(count: int, sample: int) -> Iterable[int]:
    """Indices that stay put as a list grows, and are uneven, so as not to beat with a pattern in it."""
    if count <= sample:
        return range(count)
    stride = 1 << ((count - 1) // sample).bit_length()
    indices = (start + (start // stride * 2654435761 >> 13) % stride for start in range(0, count, stride))
    return [index for index in indices if index < count]


def _ends(forwards: Iterable[Any], backwards: Iterable[Any], count: int, now: int, sample: int) -> list[Any]:
    """The oldest and newest entries. Stepping through the rest would write to every one's reference count."""
    if count <= sample:
        return list(islice(forwards, count))
    newer = min(max(now - count, 0), 10_000)
    return [*islice(forwards, sample // 2), *islice(backwards, newer, newer + sample // 2)]


def _of_sequence(value: Any, base: Any, count: int, sample: int) -> list[Part]:
    now, item = base.__len__(value), base.__getitem__
    return [_part(ITEM, count, ((at, item(value, at)) for at in _spread(count, sample) if at < now))]


def _of_deque(value: Any, base: Any, count: int, sample: int) -> list[Part]:
    chosen = _ends(base.__iter__(value), base.__reversed__(value), count, base.__len__(value), sample)
    return [_part(ITEM, count, ((None, item) for item in chosen))]


def _of_dict(value: Any, base: Any, count: int, sample: int) -> list[Part]:
    entries = dict.items(value)
    chosen = _ends(entries, reversed(entries), count, len(entries), sample)
    return [
        _part(ITEM, count, ((key if type(key) is str else None, item) for key, item in chosen)),
        _part(KEY, count, ((None, key) for key, _ in chosen)),
    ]


def _of_set(value: Any, base: Any, count: int, sample: int) -> list[Part]:
    return [_part(ITEM, count, ((None, item) for item in islice(base.__iter__(value), sample)))]


def _of_function(value: Any, base: Any, count: int, sample: int) -> list[Part]:
    code, defaults = value.__code__, value.__defaults__ or ()
    pairs = [((code, name), default) for name, default in dict.items(value.__kwdefaults__ or {})]
    if type(defaults) is tuple and len(defaults) <= code.co_argcount:
        first = code.co_argcount - len(defaults)
        pairs += [((code, code.co_varnames[first + at]), default) for at, default in enumerate(defaults)]
    for at, cell in enumerate(value.__closure__ or ()):
        pairs += [((code, code.co_freevars[at]), inside) for inside in get_referents(cell)]
    return [(VARIABLE, 1.0, pairs)]


def _of_generator(value: Any, base: Any, count: int, sample: int) -> list[Part]:
    frame = None if value.gi_running else value.gi_frame  # A running one is on some thread's stack.
    return [] if frame is None else [(VARIABLE, 1.0, variables_of(frame))]


def _of_coroutine(value: Any, base: Any, count: int, sample: int) -> list[Part]:
    frame = None if value.cr_running else value.cr_frame
    if frame is None:
        return []
    return [(VARIABLE, 1.0, variables_of(frame)), (HIDDEN, 1.0, [(None, value.cr_await)])]


def _of_ndarray(value: Any, base: Any, count: int, sample: int) -> list[Part]:
    """A view keeps all of the array that it was cut from."""
    found: list[Part] = [(HIDDEN, 1.0, [(None, base.base.__get__(value))])]
    if base.dtype.__get__(value).kind == "O":
        count = base.size.__get__(value)
        found.append(_part(ITEM, count, ((None, base.item(value, at)) for at in _spread(count, sample))))
    return found


_ITEMS = {
    "sequence": _of_sequence,
    "deque": _of_deque,
    "dict": _of_dict,
    "set": _of_set,
    "function": _of_function,
    "generator": _of_generator,
    "coroutine": _of_coroutine,
    "ndarray": _of_ndarray,
}
