"""A running interpreter: its threads, their frames, and its modules."""

import struct
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from jobmem_inspector.process.memory import Memory
from jobmem_inspector.runtimes.cpython.layout import Layout, Version
from jobmem_inspector.runtimes.cpython.lines import line_at
from jobmem_inspector.runtimes.cpython.objects import TYPE_OFFSET, Objects

_LINK_FLAGS = 3  # within the links of the collector's lists
_MOST_THREADS, _MOST_FRAMES, _MOST_CODES = 512, 1200, 400
_FIRST_MODULES = 30
# cloudpickle, which sends functions to submitit's and Dask's workers, puts this in place of their file.
_PICKLED_FILE = "<dynamic-code>"
# A module's name and file are among this many of its globals.
FIRST_GLOBALS = 10
# From 3.14 a frame's references carry flags in their lowest bits.
REFERENCE_MASK = ~3
# From 3.12, a frame with this owner or a later one marks a call from C, and runs no source.
_FIRST_OWNER_IN_C = 3
_WORD, _INT = struct.Struct("Q").unpack_from, struct.Struct("i").unpack_from


@dataclass(eq=False)
class Code:
    address: int
    file: str
    """As the process has it. `origins.source_of` gives its name for a report."""
    name: str
    """Qualified, as in `Model.forward`, from 3.11."""
    first_line: int
    line_table: bytes = field(repr=False)
    lines: dict[int, int | None] = field(default_factory=dict, repr=False)
    loops: list[tuple[int, int]] | None = field(default=None, repr=False)
    """`line_of` and `loops.in_loop` fill these two as they need them."""
    visit: tuple[int, int, int] = field(default=(0, 0, 0), repr=False)
    """For `loops.is_called_again`: its callers, where it last stood, and how often it went back."""


class Frame(NamedTuple):
    address: int
    code: Code
    offset: int
    """Of the instruction that it is at, in bytes."""
    line: int | None
    globals_address: int
    locals_address: int
    """Where its variables start, in the order of `Interpreter.local_names`. Its value stack follows them."""


class Thread(NamedTuple):
    address: int
    native_id: int | None
    """In the process's own PID namespace. Known from 3.11."""
    main: bool
    frame_address: int
    """Its innermost frame, for `Interpreter.frames`."""


class Interpreter:
    """Made by `finding.find_interpreter`. It sees the process anew after each `memory.forget()`."""

    def __init__(self, memory: Memory, version: Version, layout: Layout, symbols: Mapping[str, int]) -> None:
        self.memory, self.version, self.layout, self.symbols = memory, version, layout, symbols
        self.minor = version[1]
        self.objects = Objects(memory, layout)
        self._codes: dict[tuple[int, ...], Code] = {}
        self._code_type = symbols["PyCode_Type"]
        frame = "_PyInterpreterFrame" if self.minor >= 11 else "PyFrameObject"
        self._frame_fields = (
            self._either(frame, "f_executable", "f_code"),
            self._either(frame, "previous", "f_back"),
            self._either(frame, "instr_ptr", "prev_instr", "f_lasti"),
            self._either(frame, "f_globals"),
            self._either(frame, "localsplus", "f_localsplus"),
        )
        self._code_fields = (
            self._either("PyCodeObject", "co_filename"),
            self._either("PyCodeObject", "co_qualname", "co_name"),
            self._either("PyCodeObject", "co_linetable", "co_lnotab"),
            self._either("PyCodeObject", "co_firstlineno"),
        )
        self._code_bytes = max(self._code_fields) + 8
        self._first_thread = self._either("PyInterpreterState", "threads.head", "tstate_head")

    def through(self, memory: Memory) -> "Interpreter":
        """The same interpreter for another thread of ours, or that of a fork."""
        return Interpreter(memory, self.version, self.layout, self.symbols)

    @property
    def state(self) -> int:
        """The main `PyInterpreterState`; 0 before it starts and after it ends."""
        return self.memory.word(self.symbols["_PyRuntime"] + self.layout["_PyRuntimeState.interpreters.main"])

    def first_modules(self) -> dict[str, int]:
        """Returns the first modules, or none before Python starts and once it has dropped `sys` to end."""
        modules = self.objects.names(self.modules_address, _FIRST_MODULES)
        own_dict = self.memory.word(self.state + self.layout["PyInterpreterState.sysdict"])
        is_up = self.state and own_dict and self.objects.module_dict(modules.get("sys", 0)) == own_dict
        return modules if is_up else {}

    def module_count(self) -> int:
        return self.memory.word(self.modules_address + self.layout["PyDictObject.ma_used"])

    def collector_is_off(self) -> bool:
        """Whether the cyclic garbage collector is disabled, or has a threshold of zero."""
        state, young = self._collector()
        layout = self.layout
        flags = state + layout["_gc_runtime_state.enabled"], young + layout["gc_generation.threshold"]
        return any(self.memory.read(address, 4) == bytes(4) for address in flags)

    def generations(self) -> list[Iterator[int]]:
        """Returns the objects in each of the collector's three lists, the newest first."""
        young, size = self._collector()[1], self.layout["sizeof gc_generation"]
        return [self._tracked_before(young + number * size) for number in range(3)]

    def _tracked_before(self, head: int) -> Iterator[int]:
        """Follows a list backwards, until it ends or the job is found to have changed it."""
        word, link = self.memory.word, head
        while (earlier := word(link + 8) & ~_LINK_FLAGS) != head and word(earlier) & ~_LINK_FLAGS == link:
            link = earlier
            yield link + self.layout["sizeof PyGC_Head"]

    def _collector(self) -> tuple[int, int]:
        """Returns the addresses of the collector's state and of its youngest generation."""
        layout, runtime = self.layout, self.symbols["_PyRuntime"]
        state = (
            runtime + layout["_PyRuntimeState.gc"]
            if self.minor < 9
            else self.state + layout["PyInterpreterState.gc"]
        )
        young = layout.get("_gc_runtime_state.young") or layout["_gc_runtime_state.generations"]
        return state, state + young

    def threads(self) -> list[Thread]:
        """The main thread first."""
        word, layout, state = self.memory.word, self.layout, self.state
        main_at = layout.get("_PyRuntimeState.main_thread")
        main_id = main_at and word(self.symbols["_PyRuntime"] + main_at)
        found: dict[int, Thread] = {}
        address = state and word(state + self._first_thread)
        while address and address not in found and len(found) < _MOST_THREADS:
            if word(address + layout["PyThreadState.interp"]) != state:
                break
            native_id = word(address + layout["PyThreadState.native_thread_id"]) if self.minor >= 11 else None
            older = word(address + layout["PyThreadState.next"])
            # 3.7 does not say which thread is the main one, but it is the oldest.
            main = word(address + layout["PyThreadState.thread_id"]) == main_id if main_at else not older
            found[address] = Thread(address, native_id, main, self._innermost(address))
            address = older
        return sorted(found.values(), key=lambda thread: not thread.main)

    def lock_holder(self) -> int:
        """The address of the thread that holds the interpreter lock, or last did."""
        word, layout = self.memory.word, self.layout
        if self.minor < 12:
            return word(self.symbols["_PyRuntime"] + layout["_PyRuntimeState.ceval.gil.last_holder"])
        lock = word(self.state + layout["PyInterpreterState.ceval.gil"])
        return word(lock + layout["_gil_runtime_state.last_holder"])

    def frames(self, innermost: int) -> list[Frame] | None:
        """Outermost first. `None` if the chain broke, as it does when the thread returns while it is read."""
        code_at, previous_at, instruction_at, globals_at, locals_at = self._frame_fields
        owner_at = self.layout["_PyInterpreterFrame.owner"] if self.minor >= 12 else None
        frames, address = [], innermost
        for _ in range(_MOST_FRAMES):
            if not address:
                break
            data = self.memory.read(address, locals_at)
            if not data:
                return None
            if owner_at is None or data[owner_at] < _FIRST_OWNER_IN_C:
                code = self.code(_WORD(data, code_at)[0] & REFERENCE_MASK)
                if code is None:
                    return None
                if self.minor >= 11:
                    start = code.address + self.layout["PyCodeObject.co_code_adaptive"]
                    offset = _WORD(data, instruction_at)[0] - start
                else:
                    offset = _INT(data, instruction_at)[0] * (2 if self.minor == 10 else 1)
                line, names = self.line_of(code, offset), _WORD(data, globals_at)[0]
                if code.file == _PICKLED_FILE:
                    code.file = self._file_of_module(names)
                frames.append(Frame(address, code, offset, line, names, address + locals_at))
            address = _WORD(data, previous_at)[0]
        return frames[::-1]

    def _file_of_module(self, globals_address: int) -> str:
        """Returns a module's `__file__`, or else Python's name for code that is in no file."""
        names = self.objects.names(globals_address, FIRST_GLOBALS)
        return self.objects.text(names.get("__file__", 0), 4096) or "<string>"

    def code(self, address: int) -> Code | None:
        data = self.memory.read(address, self._code_bytes)
        if not data or _WORD(data, TYPE_OFFSET)[0] != self._code_type:
            return None
        file_at, name_at, table_at, line_at = self._code_fields
        # Another code object may since have taken the address, but hardly with all the same parts.
        file, name, table = _WORD(data, file_at)[0], _WORD(data, name_at)[0], _WORD(data, table_at)[0]
        key = address, file, name, table, _INT(data, line_at)[0]
        if key not in self._codes:
            path, title = self.objects.text(file, 4096), self.objects.text(name)
            if not path or not title:
                return None
            if len(self._codes) >= _MOST_CODES:
                self._codes.clear()
            self._codes[key] = Code(address, sys.intern(path), title, key[-1], self.objects.bytes_of(table))
        return self._codes[key]

    def line_of(self, code: Code, offset: int) -> int | None:
        if offset not in code.lines:
            code.lines[offset] = line_at(self.minor, code.line_table, code.first_line, offset)
        return code.lines[offset]

    def local_names(self, code: Code) -> list[str | None]:
        """Of a frame's variables, cells and free variables, in order."""
        fields = (
            ("co_localsplusnames",) if self.minor >= 11 else ("co_varnames", "co_cellvars", "co_freevars")
        )
        tuples = (self.memory.word(code.address + self.layout[f"PyCodeObject.{name}"]) for name in fields)
        return [self.objects.text(name) for names in tuples for name in self.objects.tuple_items(names)]

    @property
    def modules_address(self) -> int:
        """Of the dict `sys.modules`."""
        return self.memory.word(self.state + self._either("PyInterpreterState", "imports.modules", "modules"))

    def modules(self) -> dict[str, int]:
        """The address of each module, by its name."""
        return self.objects.names(self.modules_address)

    def globals_of(self, module: int) -> dict[str, int]:
        return self.objects.names(self.objects.module_dict(module))

    def _innermost(self, thread: int) -> int:
        word, layout = self.memory.word, self.layout
        if self.minor in (11, 12):
            return word(word(thread + layout["PyThreadState.cframe"]) + layout["_PyCFrame.current_frame"])
        return word(
            thread + layout["PyThreadState.current_frame" if self.minor >= 13 else "PyThreadState.frame"]
        )

    def _either(self, structure: str, *fields: str) -> int:
        """The offset of a field that has had several names."""
        return next(self.layout[key] for name in fields if (key := f"{structure}.{name}") in self.layout)
