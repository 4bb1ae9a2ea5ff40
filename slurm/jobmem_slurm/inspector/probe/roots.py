"""Where a walk starts, and in what order: running functions and the user's modules, then libraries."""

from __future__ import annotations

import sys
from _thread import get_ident
from itertools import islice
from types import FunctionType, ModuleType

from .contents import ATTRIBUTE, VARIABLE
from .frames import stack_of, variables_on
from .kinds import members_of, module_name, name_of
from .origins import USER, globals_of, loaded, origin_of_file, origin_of_module
from .walk import Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from types import CodeType
    from typing import Any

    from .contents import Part
    from .walk import Walk

_MOST_NAMES = 4000
_MOST_THREADS = 256
# A library's frames hold many of the user's objects under worse names, so they wait this many levels.
_LIBRARY_FRAME_COST = 5.0
# No one library module may use up the look. One that is known to gain heavy items gets more of it.
_MOST_WORK_IN_A_MODULE, _MOST_WORK_WITH_HEAVY = 6000, 25_000


class Roots:
    def __init__(self, walk: Walk, enough: Callable[[], bool]) -> None:
        self.explored: list[Root] = []
        self.running: list[CodeType] = []
        self.user_owners: list[Any] = []
        """The user's modules' globals, and their classes."""
        self._walk, self._enough = walk, enough
        self._in_use: set[str] = set()

    def explore_users(self) -> Iterator[None]:
        """Modules are found by following imports: going through them all would copy a worker's pages."""
        self._walk.exclude(sys.modules)
        roots: list[Root] = []
        modules = [loaded("__main__")]
        for thread in sorted(sys._current_frames().keys() - {get_ident()})[:_MOST_THREADS]:
            roots += _roots_of_thread(thread)
            modules += self._globals_on(thread)
            yield
        for names in modules:
            if names is not None and self._is_users(names) and self._walk.exclude(names):
                roots.insert(len(self.user_owners), _module_root(names))
                self.user_owners.append(names)
                modules += _imports(names)
            yield
        yield from self._explore(roots, self._enough, is_users=True)
        yield from self._explore_classes(self._enough)

    def explore_libraries(self) -> Iterator[None]:
        packages: dict[str, list[str]] = {}
        for name in list(sys.modules):
            if type(name) is str:
                packages.setdefault(name.partition(".")[0], []).append(name)
        # Small packages first: the look may run out, and a large one would take all of it.
        for package in sorted(packages, key=lambda name: (name not in self._in_use, len(packages[name]))):
            for name in packages[package]:
                if self._enough():
                    return
                names = loaded(name)
                if names is not None and self._walk.exclude(names):
                    is_users = self._is_users(names)
                    self.user_owners += [names] * is_users
                    enough = self._limited(self._walk.work, self._walk.heavy_met)
                    yield from self._explore([_module_root(names)], enough, is_users)
                    yield from self._explore_classes(enough)

    def _globals_on(self, thread: int) -> list[dict[str, Any]]:
        stack = stack_of(thread)
        self.running += [frame.f_code for frame in stack]
        return [frame.f_globals for frame in stack if type(frame.f_globals) is dict]

    def _is_users(self, names: dict[str, Any]) -> bool:
        name = _name(names)
        self._in_use.add(name.partition(".")[0])
        return name == "__main__" or origin_of_file(names.get("__file__")) == USER

    def _limited(self, work: int, heavy_met: int) -> Callable[[], bool]:
        def enough() -> bool:
            most = _MOST_WORK_WITH_HEAVY if self._walk.heavy_met > heavy_met else _MOST_WORK_IN_A_MODULE
            return self._walk.work > work + most or self._enough()

        return enough

    def _explore(self, roots: list[Root], enough: Callable[[], bool], is_users: bool) -> Iterator[None]:
        self.explored += roots
        # Libraries have tens of thousands of functions, and all but a few hold nothing.
        return self._walk.explore(roots, enough, with_functions=is_users)

    def _explore_classes(self, enough: Callable[[], bool]) -> Iterator[None]:
        classes, self._walk.classes = self._walk.classes, []
        users = {id(cls): cls for cls in classes if origin_of_module(module_name(cls)) == USER}
        self.user_owners += users.values()
        for is_users in (True, False):
            chosen = [cls for cls in classes if (id(cls) in users) == is_users]
            if chosen:
                roots = [_root(name_of(cls), cls, members_of(cls)) for cls in chosen]
                yield from self._explore(roots, enough, is_users)


def _roots_of_thread(thread: int) -> list[Root]:
    def variables(of_users: bool) -> list[Part]:
        return [(VARIABLE, 1.0, variables_on(stack_of(thread), of_users))]

    return [
        Root("", None, lambda: variables(True)),
        Root("", None, lambda: variables(False), _LIBRARY_FRAME_COST),
    ]


def _imports(names: dict[str, Any]) -> list[dict[str, Any] | None]:
    """The globals of the modules that a module has taken, or taken something from."""
    found = {}
    for value in islice(names.values(), _MOST_NAMES):
        if issubclass(type(value), ModuleType):
            theirs = globals_of(value)
        elif type(value) is FunctionType:
            theirs = value.__globals__
        else:
            theirs = loaded(module_name(value if issubclass(type(value), type) else type(value)))
        found[id(theirs)] = theirs if type(theirs) is dict else None
    return list(found.values())


def _name(names: dict[str, Any]) -> str:
    name = names.get("__name__")
    return name if type(name) is str else ""


def _module_root(names: dict[str, Any]) -> Root:
    return _root("" if _name(names) in ("__main__", "__mp_main__") else _name(names), names, names)


def _root(name: str, owner: Any, names: Mapping[str, Any]) -> Root:
    return Root(name, owner, lambda: [(ATTRIBUTE, 1.0, list(islice(names.items(), _MOST_NAMES)))])
