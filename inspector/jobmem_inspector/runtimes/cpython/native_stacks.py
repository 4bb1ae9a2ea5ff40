"""Finds the Python lines that made a native call, from a sample that was taken while it ran.

By the time that we read the process, the call has returned. But the interpreter's loop keeps its place in the
bytecode in a register or on the C stack, and the sample has both.
"""

import random
import re
from collections.abc import Iterable

from jobmem_exporter.base.units import KIB
from jobmem_exporter.recording.inspection import Frame as RecordedFrame
from jobmem_exporter.sources.pagemap import PAGE_BYTES
from jobmem_inspector.native.perf.events import Sample
from jobmem_inspector.native.perf.machine import MACHINE
from jobmem_inspector.native.perf.unwinder import Unwinder
from jobmem_inspector.runtimes.cpython.interpreter import REFERENCE_MASK, Code, Interpreter
from jobmem_inspector.runtimes.cpython.objects import SIZE_OFFSET, TYPE_OFFSET
from jobmem_inspector.runtimes.cpython.origins import source_of

_CODE_UNIT_BYTES = 2
_LONGEST_CODE_BYTES = 12 * KIB
_LOWEST_POINTER, _HIGHEST_POINTER = 1 << 16, 1 << 56
_MOST_LOOPS, _MOST_REMEMBERED = 12, 4000
# An x86-64 load from the stack. What is loaded just after a call was not left over from an earlier one.
_RELOAD = re.compile(
    rb"[\x48\x4c][\x8b\x03](?:[\x44\x4c\x54\x5c\x64\x6c\x74\x7c]\x24(.)"
    rb"|[\x84\x8c\x94\x9c\xa4\xac\xb4\xbc]\x24(..)\0\0)",
    re.DOTALL,
)
_RELOAD_BYTES = 256
_RETURNED_BYTES, _WATCHED_FRAMES = KIB, 3

_Position = tuple[Code, int]
"""A code object, and the offset of an instruction in it."""


class NativeStacks:
    def __init__(self, python: Interpreter) -> None:
        self._python, self._memory = python, python.memory
        self._positions: dict[int, _Position | None] = {}
        self._callers: dict[tuple[RecordedFrame, ...], set[RecordedFrame]] = {}
        """For a library's frames, the user's lines that were seen to lead to them."""

    def forget(self) -> None:
        self._memory.forget()
        self._positions.clear()

    def split(self, sample: Sample, unwinder: Unwinder) -> tuple[tuple[int, ...], tuple[RecordedFrame, ...]]:
        loop, top = (
            self._python.symbols.get("_PyEval_EvalFrameDefault"),
            sample.registers.get(MACHINE.stack_pointer, 0),
        )
        native: list[int] = []
        frames: list[RecordedFrame] = []
        loops = 0
        for address, registers in unwinder.walk(sample):
            rule = unwinder.rule_at(address)
            if not rule or unwinder.function_at(address) != loop:
                native += [] if loops else [address]
                continue
            start = registers[MACHINE.stack_pointer] - top
            slots = sample.stack[start : registers.get(rule.register, 0) + rule.offset - top]
            saved = [registers.get(each, 0) for each in MACHINE.callee_saved]
            frame = self._frame_at(address + 1, saved, memoryview(slots[: len(slots) & ~7]).cast("Q"))
            frames, loops = [frame, *frames] if frame else frames, loops + 1
            # A loop whose place is unknown may be in the user's code, so that no outer line is the nearest.
            if not frame or frame.origin == "user" or loops == _MOST_LOOPS:
                break
        return tuple(native), tuple(frames)

    def instruction_words(self) -> list[int]:
        """Looks among the running frames and those that have returned, which lie just behind them."""
        python, layout = self._python, self._python.layout
        self.forget()
        if python.minor < 11:  # Every call has its own loop on the C stack.
            return []
        code_at = layout.get("_PyInterpreterFrame.f_executable", layout.get("_PyInterpreterFrame.f_code", 0))
        word_at = layout.get("_PyInterpreterFrame.instr_ptr") or layout["_PyInterpreterFrame.prev_instr"]
        stacks = (python.frames(each.frame_address) or [] for each in python.threads()[:_MOST_LOOPS])
        own = [[each for each in stack if source_of(each.code.file).origin == "user"] for stack in stacks]
        if not any(own):
            return []
        *callers, innermost = (frame.address for frame in random.choice([each for each in own if each]))
        found = [innermost]
        for address in range(innermost + 8, innermost + _RETURNED_BYTES, 8):
            code = python.code(self._memory.word(address + code_at) & REFERENCE_MASK)
            position = code and self._position_of(self._memory.word(address + word_at))
            if code and position and position[0] is code and source_of(code.file).origin == "user":
                found.append(address)
        # Without its callers' steps, the last line of a function that has returned would pass for a call.
        return [each + word_at for each in [*found, *reversed(callers)][:_WATCHED_FRAMES]]

    def note_caller(self, frames: tuple[RecordedFrame, ...], steps: list[Sample]) -> None:
        """A library's frame may lie where one of the user's did, so the latest step of the user's counts."""
        for step in reversed(steps):
            lines = set(self._lines_in(step.registers.values(), []))
            own = [each for each in lines if source_of(each[0].file).origin == "user"]
            if len(lines) == len(own) == 1 and len(self._callers) < _MOST_REMEMBERED:
                self._callers.setdefault(frames, set()).add(_recorded(*own[0]))
            if own or not lines:
                return

    def completed(self, frames: tuple[RecordedFrame, ...]) -> tuple[RecordedFrame, ...]:
        """Adds the user's line if only one leads here. From 3.11 Python's calls leave no trace in C."""
        callers = self._callers.get(frames, set())
        return (
            (*callers, *(each for each in frames if each.origin != "user")) if len(callers) == 1 else frames
        )

    def _frame_at(self, return_address: int, registers: list[int], slots: memoryview) -> RecordedFrame | None:
        """Returns a loop's frame, without a line if the sample has places on several."""
        codes = self._codes_in([*registers, *slots]) if self._python.minor < 11 else []
        found = self._lines_in(registers, codes)
        if not found:
            reloads = _RELOAD.finditer(self._memory.read(return_address, _RELOAD_BYTES))
            places = [int.from_bytes(each[1] or each[2], "little") // 8 for each in reloads]
            reloaded = self._lines_in([slots[each] for each in places if each < len(slots)], codes)
            found = reloaded[:1] or [(code, None) for code, _ in self._lines_in(slots, codes)]
        if len({code for code, _ in found}) != 1:
            return None
        return _recorded(found[0][0], found[0][1] if len(set(found)) == 1 else None)

    def _lines_in(
        self, words: Iterable[int], codes: list[tuple[Code, range]]
    ) -> list[tuple[Code, int | None]]:
        lines = []
        for word in words:
            if _LOWEST_POINTER < word < _HIGHEST_POINTER and not word % _CODE_UNIT_BYTES:
                within = next(((code, word - span.start) for code, span in codes if word in span), None)
                position = within if self._python.minor < 11 else self._position_of(word)
                # The pointer is to the next instruction. One to the first is only where the code starts.
                if position and position[1]:
                    lines.append(
                        (position[0], self._python.line_of(position[0], position[1] - _CODE_UNIT_BYTES))
                    )
        return lines

    def _codes_in(self, words: list[int]) -> list[tuple[Code, range]]:
        """Before 3.11: the code objects that the words or their frames point at, and their bytecode."""
        python, word = self._python, self._memory.word
        pointers = [each for each in words if _LOWEST_POINTER < each < _HIGHEST_POINTER and not each % 16]
        pointers += [word(each + python.layout["PyFrameObject.f_code"]) for each in pointers]
        found = []
        for code in filter(None, map(python.code, set(pointers))):
            bytecode = word(code.address + python.layout["PyCodeObject.co_code"])
            start = bytecode + python.layout["PyBytesObject.ob_sval"]
            found.append((code, range(start, start + word(bytecode + SIZE_OFFSET))))
        return found

    def _position_of(self, pointer: int) -> _Position | None:
        """From 3.11 the bytecode is the end of its code object, whose header is the nearest before it."""
        if pointer not in self._positions:
            self._positions[pointer] = None
            python, last = self._python, pointer // PAGE_BYTES
            mark = python.symbols["PyCode_Type"].to_bytes(8, "little")
            for number in range(last, last - _LONGEST_CODE_BYTES // PAGE_BYTES - 1, -1):
                page = self._memory.page(number)
                if (at := page.rfind(mark, 0, pointer - number * PAGE_BYTES)) >= 0:
                    address = number * PAGE_BYTES + at - TYPE_OFFSET
                    offset = pointer - address - python.layout["PyCodeObject.co_code_adaptive"]
                    size = _CODE_UNIT_BYTES * self._memory.word(address + SIZE_OFFSET)
                    if 0 <= offset <= size and (code := python.code(address)):
                        self._positions[pointer] = code, offset
                if at >= 0 or not page:
                    break
        return self._positions[pointer]


def _recorded(code: Code, line: int | None) -> RecordedFrame:
    source = source_of(code.file)
    # A function that was made while the job ran may be named after its data.
    if source.name in ("<generated>", "<string>") and code.name != "<module>":
        return RecordedFrame("<generated>", line, "<generated>", "standard")
    return RecordedFrame(source.name, line, code.name, source.origin, source.package)
