"""Gathers the code that could mention a holder: the user's own, and that of the holder's class or module."""

from __future__ import annotations

from gc import get_referents
from types import CodeType, FunctionType

from .bytecode import scan
from .kinds import bases_of, members_of, module_name, name_of
from .origins import USER, origin_of_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from .bytecode import Use

# Bytes of code to scan in one look: about 100 ms of work.
_MOST_SCANNED_BYTES = 60_000
_MOST_USER_CODES = 20_000
_WRAPPERS = ("staticmethod", "classmethod", "property")


class Source:
    def __init__(self) -> None:
        self.users: list[CodeType] = []
        self.words: set[str] = set()
        """Every name and short string that the user's code spells out."""
        self._uses: dict[int, tuple[CodeType, list[Use]]] = {}
        self._bytes_left = _MOST_SCANNED_BYTES

    def gather(self, running: list[CodeType], owners: list[Any]) -> Iterator[None]:
        found: dict[int, CodeType] = {}
        for owner in (*running, *owners):
            for code in nested(owner) if type(owner) is CodeType else codes_of(owner):
                if id(code) not in found and origin_of_file(code.co_filename) == USER:
                    found[id(code)] = code
                    self.words.update(words_of(code))
            yield
            if len(found) > _MOST_USER_CODES:
                break
        self.users = list(found.values())

    def scan(self, codes: list[CodeType], name: str, found: list[tuple[CodeType, Use]]) -> Iterator[None]:
        """Put in `found` every use of anything by those of the codes that mention the name."""
        for order, code in enumerate(codes):
            if name in code.co_names or name in code.co_varnames + code.co_freevars + code.co_cellvars:
                if id(code) not in self._uses:
                    if len(code.co_code) > self._bytes_left:
                        continue
                    self._bytes_left -= len(code.co_code)
                    self._uses[id(code)] = code, []
                    yield from scan(*self._uses[id(code)])
                found += [(code, use) for use in self._uses[id(code)][1]]
            if not order % 500:
                yield


def words_of(code: CodeType) -> list[str]:
    words = list(code.co_names)
    for constant in code.co_consts:
        words += [
            word for word in (constant if type(constant) is tuple else (constant,)) if type(word) is str
        ]
    return words


def nested(code: CodeType) -> list[CodeType]:
    codes = [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if type(constant) is CodeType]
    return codes


def codes_of(owner: Any) -> list[CodeType]:
    """Of a class and its bases, or of a module's globals and the classes that it defines."""
    if type(owner) is dict:
        module = owner.get("__name__")
        values = list(owner.values())
        classes = [value for value in values if issubclass(type(value), type)]
        classes = [cls for cls in classes if type(module) is str and module_name(cls) == module]
    else:
        values, classes = [], list(bases_of(owner)[:-1])
    values += [member for cls in classes for member in members_of(cls).values()]
    codes = {id(function.__code__): function.__code__ for value in values for function in _functions(value)}
    return [code for outer in codes.values() for code in nested(outer)]


def _functions(value: Any, depth: int = 0) -> list[FunctionType]:
    """The function, with those that it decorates."""
    if type(value) is FunctionType:
        inner = [inside for cell in value.__closure__ or () for inside in get_referents(cell)]
        return [value, *(found for each in inner if depth < 3 for found in _functions(each, depth + 1))]
    if name_of(type(value)) in _WRAPPERS and module_name(type(value)) == "builtins":
        return [found for each in get_referents(value) if depth < 3 for found in _functions(each, depth + 1)]
    return []
