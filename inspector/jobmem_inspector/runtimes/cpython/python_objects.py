"""Python's objects as they are met in raw memory, and the references that their counts include."""

from collections.abc import Generator, Iterable

from jobmem_exporter.recording.inspection import Variable
from jobmem_inspector.native.blocks.finder import Block
from jobmem_inspector.native.managed import Proof
from jobmem_inspector.process.memory import Mapping
from jobmem_inspector.runtimes.cpython.garbage import try_as_garbage
from jobmem_inspector.runtimes.cpython.heap.describing import describe, from_source
from jobmem_inspector.runtimes.cpython.heap.naming import Namer
from jobmem_inspector.runtimes.cpython.heap.nodes import Node
from jobmem_inspector.runtimes.cpython.heap.objects import Heap
from jobmem_inspector.runtimes.cpython.heap.pytypes import HAS_GC, LEAVES, MANAGED_DICT, PyType
from jobmem_inspector.runtimes.cpython.heap.roots import running_roots, running_stacks
from jobmem_inspector.runtimes.cpython.interpreter import REFERENCE_MASK, Interpreter
from jobmem_inspector.runtimes.cpython.objects import TYPE_OFFSET
from jobmem_inspector.runtimes.cpython.references import ATTRIBUTE

_MANAGED_WEAK_REFERENCES = 1 << 3  # within `tp_flags`
_FUNCTION_FIELDS = ("func_closure", "func_defaults", "func_kwdefaults", "func_dict")
_WEAK = frozenset(
    {"weakref", "ReferenceType", "weakproxy", "ProxyType", "weakcallableproxy", "CallableProxyType"}
    | {"c_void_p", "c_char_p", "_Pointer"}  # A pointer of ctypes does not own what it points at.
)
# What these hold is the whole program's.
_NAMESPACES = ("type", "module")
_DESCRIPTORS, _DESCRIBED_TYPE = ("getset_descriptor", "member_descriptor"), 16
_UNTRACKED_IN_3_7 = (1 << 63) - 2  # `_PyGC_REFS_UNTRACKED`, read as unsigned
_MOST_ITEMS, _MOST_CHECKED_ITEMS = 10_000, 500
# The collector's links, and then the slots for a dict and weak references, come before an object.
_OBJECT_OFFSETS = (0, 16, 32)
# So many references are those of something that the whole program shares.
_SHARED_REFERENCES = 1000


class PythonObjects:
    """CPython's `ManagedObjects`."""

    language = "python"

    def __init__(self, python: Interpreter) -> None:
        self.heap = Heap(python)
        self._python, self._memory = python, python.memory
        self._names = Namer(self.heap)
        self.module_count, self.reference_count = python.module_count, self.heap.reference_count
        self._variables: dict[int, Node] | None = None
        self._described: dict[object, Variable] = {}

    def refresh(self) -> None:
        self.heap.refresh()
        self._variables = None

    def variables(self) -> dict[int, Node]:
        """Returns the user's variables by their objects: globals first, and outer functions before inner."""
        if self._variables is None:
            self._variables = {}
            self._names.note_running(stacks := running_stacks(self.heap))
            for root, references in running_roots(self.heap, stacks, users=True):
                for edge, key, value, _ in references:
                    self._variables.setdefault(value, Node(root, edge, key, value, self.heap.type_of(value)))
        return self._variables

    def variable_of(self, address: int) -> Variable | None:
        node = self.variables().get(address)
        if not node or not node.pytype:
            return None
        if (key := (node.key, node.pytype.address)) not in self._described:
            record = describe(self.heap, self._names, [node], ())
            sites = from_source(self.heap, self._names, node, (), (), record).get("sites", ())
            place = (sites[0]["file"], sites[0]["line"]) if len(sites) == 1 else ()
            self._described[key] = Variable(record["path"], *place)
        return self._described[key]

    def is_up(self) -> bool:
        return bool(self._python.first_modules())

    def object_in(self, block: Block) -> tuple[int, int] | None:
        for offset in _OBJECT_OFFSETS:
            if offset < block.size_bytes and self._prefix_bytes(start := block.start + offset) == offset:
                return start, self._memory.word(start + TYPE_OFFSET)
        return None

    def is_shared(self, address: int) -> bool:
        return self.reference_count(address) > _SHARED_REFERENCES

    def try_as_garbage(self, address: int) -> Generator[None, None, Proof]:
        return try_as_garbage(self, address)

    def collector_is_off(self) -> bool:
        """Returns whether it is disabled, or has a threshold of zero."""
        return self._python.collector_is_off()

    def _prefix_bytes(self, address: int) -> int | None:
        """How far into its block the object at `address` must lie. `None` if no live one is there."""
        memory = self._memory
        type_address = memory.word(address + TYPE_OFFSET)
        # In a table of pointers, the second may well be to a type.
        if type_address & 7 or not memory.mapping_at(type_address) or memory.mapping_at(memory.word(address)):
            return None
        if not (pytype := self.heap.type_of(address)):
            return None
        managed = self._python.minor >= 11 and pytype.flags & (MANAGED_DICT | _MANAGED_WEAK_REFERENCES)
        return self._python.layout["sizeof PyGC_Head"] * bool(pytype.flags & HAS_GC) + 16 * bool(managed)

    def type_name(self, type_address: int) -> str:
        pytype = self.heap.types.at(type_address)
        return self._names.type_name(pytype) if pytype else "object"

    def is_weak(self, address: int) -> bool:
        pytype = self.heap.type_of(address)
        return bool(pytype and pytype.class_names & _WEAK)

    def is_namespace(self, address: int) -> bool:
        pytype = self.heap.type_of(address)
        return bool(pytype and pytype.category in _NAMESPACES)

    def is_collected(self, address: int) -> bool:
        pytype = self.heap.type_of(address)
        return bool(pytype and pytype.flags & HAS_GC)

    def is_tracked(self, address: int, pytype: PyType) -> bool:
        """Whether the object is in one of the collector's lists. A tuple or a dict of leaves is not."""
        head, word = address - self._python.layout["sizeof PyGC_Head"], self._memory.word
        if self._python.minor < 8:
            return bool(pytype.flags & HAS_GC) and word(head + 16) >> 1 != _UNTRACKED_IN_3_7
        return bool(pytype.flags & HAS_GC and word(head))

    def is_interpreter(self, mapping: Mapping) -> bool:
        own = self._memory.mapping_at(self._python.symbols["PyType_Type"])
        return bool(own and own.inode == mapping.inode)

    def lacks(self, owner: int, address: int) -> bool:
        """Whether a container or a plain instance is sure not to refer to the object."""
        pytype = self.heap.type_of(owner)
        if (
            not pytype
            or pytype.opaque_offsets
            or pytype.category not in ("list", "dict", "set", "ndarray", "object")
        ):
            return False
        if (self.heap.length(owner, pytype) or 0) > _MOST_CHECKED_ITEMS:
            return False
        keys = (key for key, _ in self._python.objects.dict_items(owner))
        return address not in keys and address not in self._counted(owner, pytype)

    def referents(self, address: int) -> list[int]:
        """Those that could be part of a cycle, each as often as this object counts in its references."""
        pytype = self.heap.type_of(address)
        found = self._counted(address, pytype) if pytype else ()
        types = ((each, self.heap.type_of(each)) for each in found)
        return [
            each
            for each, of in types
            if of and (of.category not in LEAVES or of.flags & HAS_GC) and of.category not in _NAMESPACES
        ]

    def counted_references(self, address: int, pytype: PyType) -> list[int]:
        """Returns what an object refers to, its class included, as often as it counts in their references."""
        found = self._counted(address, pytype)
        return [*filter(None, found), *[pytype.address] * pytype.is_class]

    def _counted(self, address: int, pytype: PyType) -> Iterable[int]:
        """The search for holders looks through cells and namespaces, which several objects may share."""
        word, layout = self._memory.word, self._python.layout
        if pytype.category == "type":
            return [*self.heap.types.parts(address), word(address + layout["PyTypeObject.tp_base"])]
        if pytype.category == "module":
            return ()
        if pytype.name in _DESCRIPTORS:
            return [word(address + _DESCRIBED_TYPE)]
        if pytype.category == "function":
            return [word(address + layout[f"PyFunctionObject.{field}"]) for field in _FUNCTION_FIELDS]
        if pytype.category in ("frame", "generator"):
            if not (frame := self.heap.frame_of(address, pytype.category)):
                return ()
            if pytype.category == "generator" and self._python.minor < 11:
                return [word(address + layout["PyGenObject.gi_frame"])]
            code, first = frame
            values = self._memory.words(first, len(self._python.local_names(code)))
            caller = word(address + layout["PyFrameObject.f_back"]) if pytype.category == "frame" else 0
            return [caller, *(value & REFERENCE_MASK for value in values)]
        references = self.heap.references(address, pytype, _MOST_ITEMS)
        if not (own_dict := self.heap.dict_or_values(address, pytype)[0]):
            return [value for _, _, value, _ in references]
        # Then the dict refers to the attributes. A slot has its name as text, and not by its address.
        others = (value for edge, key, value, _ in references if edge != ATTRIBUTE or isinstance(key, str))
        return [own_dict, *(value for value in others if value != own_dict)]
