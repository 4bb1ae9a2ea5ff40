"""CPython, behind the interface of a runtime."""

from collections.abc import Iterable

from jobmem_exporter.recording.inspection import ProgramRecord
from jobmem_inspector.native.kept.managed import ManagedStacks
from jobmem_inspector.native.managed import ManagedObjects
from jobmem_inspector.process.memory import Memory
from jobmem_inspector.runtimes.cpython.finding import find_interpreter
from jobmem_inspector.runtimes.cpython.interpreter import Interpreter
from jobmem_inspector.runtimes.cpython.program import describe_program
from jobmem_inspector.runtimes.cpython.pymalloc import Pymalloc
from jobmem_inspector.runtimes.cpython.threads import Threads
from jobmem_inspector.runtimes.interface import Runtime
from jobmem_inspector.turn import Reader

# Snakemake compiles each rule's body into a function with this before its name.
_SNAKEMAKE_RULE = "__rule_"


class CPython(Runtime):
    language = "python"

    def __init__(self, python: Interpreter) -> None:
        super().__init__(python.memory)
        self.python = python

    @classmethod
    def find(cls, memory: Memory) -> "CPython | None":
        python = find_interpreter(memory)
        return cls(python) if python else None

    def through(self, memory: Memory) -> "CPython":
        return CPython(self.python.through(memory))

    def describe(self, with_libraries: bool = False) -> ProgramRecord:
        return describe_program(self.python, with_libraries)

    def module_count(self) -> int:
        return self.python.module_count()

    def stack_reader(self) -> Threads:
        return Threads(self.python)

    def readers(self) -> Iterable[Reader]:
        from jobmem_inspector.runtimes.cpython.garbage_survey import GarbageReader
        from jobmem_inspector.runtimes.cpython.heap.reader import HeapReader

        holders = HeapReader(self.python)
        return [holders, GarbageReader(self.python, lambda: holders.found_bytes)]

    def objects(self) -> ManagedObjects:
        from jobmem_inspector.runtimes.cpython.python_objects import PythonObjects

        return PythonObjects(self.python)

    def managed_stacks(self) -> ManagedStacks:
        from jobmem_inspector.runtimes.cpython.native_stacks import NativeStacks

        return NativeStacks(self.python)

    def rules_by_thread(self) -> dict[int, str]:
        self.memory.forget()
        rules = {
            thread.native_id: frame.code.name.removeprefix(_SNAKEMAKE_RULE)
            for thread in self.python.threads()
            for frame in self.python.frames(thread.frame_address) or ()
            if thread.native_id and frame.code.name.startswith(_SNAKEMAKE_RULE)
        }
        self.memory.forget()
        return rules

    @staticmethod
    def pools(memory: Memory) -> Pymalloc:
        return Pymalloc(memory)
