"""Finds the roots of a heap walk: modules' globals, and the variables of running functions."""

from collections.abc import Iterator
from dataclasses import dataclass

from jobmem_inspector.runtimes.cpython.heap.nodes import Node
from jobmem_inspector.runtimes.cpython.heap.objects import Heap
from jobmem_inspector.runtimes.cpython.interpreter import Frame
from jobmem_inspector.runtimes.cpython.origins import Origin, source_of
from jobmem_inspector.runtimes.cpython.references import ATTRIBUTE, HIDDEN, VARIABLE, Reference

UNNAMED = "<unnamed>"
"""The variable's name for a container that is still being built, as by a comprehension."""
_MOST_THREADS, _MOST_FRAMES = 64, 600


@dataclass(frozen=True)
class Scope:
    """The module or the frame that a root stands for."""

    origin: Origin
    file: str | None
    module: int = 0
    frame: Frame | None = None
    caller: Frame | None = None
    """For a library's frame, the innermost of the user's above it."""
    called_at: int | None = None
    """For a frame of the user's, their line above it. Its variables are other objects in another call."""


Root = tuple[Node, Iterator[Reference]]


def running_stacks(heap: Heap) -> list[list[Frame]]:
    """Returns each thread's stack, the main thread's first. If one changes meanwhile, it tries again."""
    python, stacks = heap.python, []
    for _ in range(3):
        stacks = [python.frames(thread.frame_address) for thread in python.threads()[:_MOST_THREADS]]
        if None not in stacks:
            break
        heap.memory.forget()
    return [stack for stack in stacks if stack]


def is_importing(stack: list[Frame]) -> bool:
    """Whether the user's innermost line is the import of a library."""
    for frame in reversed(stack):
        if frame.code.file.startswith("<frozen importlib"):
            return True
        if source_of(frame.code.file).origin == "user":
            return False
    return False


def module_root(heap: Heap, module: int) -> Root:
    file = heap.modules.file_of(module)
    is_users = module in heap.modules.users
    origin: Origin = "user" if is_users else source_of(file).origin if file else "standard"
    return _root(Scope(origin, file, module), module), heap.names(heap.python.objects.module_dict(module))


def running_roots(heap: Heap, stacks: list[list[Frame]], users: bool) -> Iterator[Root]:
    """Yields the roots of the user's frames, or of the others. Long-lived names come first."""
    scopes = [scope for scope in _frames(stacks) if (scope.origin == "user") == users]
    if users:
        objects = heap.python.objects
        modules = {objects.module_dict(module): module for module in heap.modules.users}
        namespaces = dict.fromkeys(list(modules)[:1], "") | {
            scope.frame.globals_address: scope.file for scope in scopes if scope.frame
        }
        for namespace, file in namespaces.items():
            if namespace in modules:
                yield module_root(heap, modules[namespace])
            else:  # A script that `runpy` or a debugger runs.
                yield _root(Scope("user", file), namespace), heap.names(namespace)
    for scope in scopes:
        if frame := scope.frame:
            yield _root(scope, _identity(frame, scope)), heap.variables(frame.code, frame.locals_address)


def unnamed_roots(heap: Heap, stacks: list[list[Frame]]) -> Iterator[Root]:
    """Yields roots for what has no name: the user's value stacks, exit handlers, and threads' contexts."""
    for scope in _frames(stacks):
        if scope.origin == "user" and (frame := scope.frame):
            values = heap.value_stack(frame.code, frame.locals_address)
            containers = [value for value in values if heap.category_of(value) in ("list", "dict", "set")]
            built = [(VARIABLE, (frame.code, UNNAMED), value, 1.0) for value in containers]
            others = [(HIDDEN, None, value, 1.0) for value in values[:4]]
            yield _root(scope, _identity(frame, scope)), iter([*built, *others])
    if (module := heap.modules.by_name.get("atexit")) and (callbacks := heap.exit_handlers.piling_up(module)):
        yield _root(Scope("standard", None, module), module), iter([(ATTRIBUTE, "callbacks", callbacks, 1.0)])
    offset = heap.layout["PyThreadState.context"]
    contexts = [heap.memory.word(thread.address + offset) for thread in heap.python.threads()[:_MOST_THREADS]]
    yield _root(Scope("standard", None), offset), iter([(HIDDEN, None, each, 1.0) for each in contexts])


def references_of(heap: Heap, scope: Scope) -> Iterator[Reference]:
    """Yields a root's references as they are now. A frame that has returned has stale ones."""
    if scope.frame:
        return heap.variables(scope.frame.code, scope.frame.locals_address)
    return heap.names(heap.python.objects.module_dict(scope.module)) if scope.module else iter(())


def nameless_root(origin: Origin, address: int) -> Root:
    """Returns a root for an object whose name is gone."""
    return _root(Scope(origin, None), address), iter([(HIDDEN, None, address, 1.0)])


def _frames(stacks: list[list[Frame]]) -> list[Scope]:
    scopes = []
    for stack in stacks:
        caller: Frame | None = None
        for frame in stack:
            origin = source_of(frame.code.file).origin
            if origin == "user":
                line = caller.line if caller else None
                scopes.append(Scope(origin, frame.code.file, frame=frame, called_at=line))
                caller = frame
            else:
                scopes.append(Scope(origin, frame.code.file, frame=frame, caller=caller))
    return scopes[:_MOST_FRAMES]


def _identity(frame: Frame, scope: Scope) -> int:
    return hash((frame.code.address, scope.called_at or 0))


def _root(scope: Scope, identity: int) -> Node:
    root = Node(None, HIDDEN, scope, 0, None)
    root.path_id = hash((identity, "root"))
    return root
