"""Reads the types of a process: what each is called, whose code it is, and how its objects are laid out."""

from dataclasses import dataclass

from jobmem_inspector.runtimes.cpython.heap.modules import STANDARD, Modules
from jobmem_inspector.runtimes.cpython.interpreter import Interpreter
from jobmem_inspector.runtimes.cpython.libraries.table import BUFFER_READERS, CATEGORIES, adapter_of
from jobmem_inspector.runtimes.cpython.objects import TYPE_OFFSET
from jobmem_inspector.runtimes.cpython.origins import Source, source_of

HEAP_TYPE, HAS_GC, MANAGED_DICT, INLINE_VALUES = 1 << 9, 1 << 14, 1 << 4, 1 << 2  # within `tp_flags`
_READY, _IS_TYPE = 1 << 12, 1 << 31
_OBJECT_MEMBERS = (6, 16)  # T_OBJECT and T_OBJECT_EX
_MOST_TYPES, _MOST_BASES, _MOST_MEMBERS, _MOST_OPAQUE_WORDS = 6000, 24, 100, 48
_LARGEST_STRUCT_BYTES = 1 << 20
_SIZE_TO_DEALLOC_BYTES = 16  # from `tp_basicsize` to `tp_dealloc`
_DICT_TO_MRO_BYTES = 80  # from `tp_dict` to `tp_mro`, in every release

# A type's category says how to read it, and is inherited. An `atom` keeps nothing; the default is `object`.
_CATEGORIES = {
    "dict": "dict", "list": "list", "tuple": "tuple", "set": "set", "frozenset": "set",
    "collections.deque": "deque", "functools._lru_cache_wrapper": "lru_cache", "itertools.cycle": "cycle",
    "itertools._tee": "tee",
    "str": "str", "bytes": "bytes", "bytearray": "bytearray", "int": "int",
    "type": "type", "module": "module", "function": "function", "cell": "cell", "frame": "frame",
    "generator": "generator", "coroutine": "generator", "async_generator": "generator",
    "builtin_function_or_method": "builtin", "builtin_method": "builtin",
    "xml.etree.ElementTree.Element": "element", "_thread._local": "local",
    "mmap.mmap": "mmap", "_io.FileIO": "file", "_socket.socket": "file",
} | CATEGORIES | dict.fromkeys(
    (
        "float", "complex", "NoneType", "range", "code", "weakref", "weakref.ReferenceType", "weakproxy",
        "weakref.ProxyType", "weakcallableproxy", "weakref.CallableProxyType", "wrapper_descriptor",
        "method_descriptor", "classmethod_descriptor", "getset_descriptor", "member_descriptor", "re.Pattern",
        "_collections._tuplegetter", "_abc._abc_data", "_abc_data", "_thread.lock", "_thread.RLock",
    ),
    "atom",
)  # fmt: skip
LEAVES = frozenset({"atom", "str", "bytes", "bytearray", "int"})
CONTAINERS = frozenset({"dict", "list", "set", "deque", "lru_cache", "cycle", "tee", "atexit", "element"})
# The standard library's types that may own much memory in C.
_STANDARD_OWNERS = frozenset({"ctypes", "_ctypes", "sqlite3", "_ssl", "zlib", "_lzma", "_bz2", "pyexpat"})


@dataclass(frozen=True, eq=False, slots=True)
class PyType:
    address: int
    name: str
    """Without its module. A class may be named after data, so `Namer.type_name` checks it for a report."""
    category: str
    base: "PyType | None"
    class_names: frozenset[str]
    """Its own name and the names of its bases."""
    file: str | None
    source: Source
    flags: int
    basic_bytes: int
    item_bytes: int
    dict_offset: int
    members: tuple[tuple[str, int], ...]
    """Slots that hold objects, with their offsets."""
    opaque_offsets: tuple[int, ...]
    """The offsets of the other words in its C structure, any of which may be a pointer."""
    is_value: bool
    """Its objects, such as arrays, are reported whole and never by their parts."""
    is_handle: bool
    """Its objects may own native memory, which Python cannot see."""
    is_class: bool = False
    """It was made by Python code, which may have named it after data."""

    @property
    def is_leaf(self) -> bool:
        """Whether its objects keep no others. A class that derives from `str` may have attributes."""
        return self.category == "atom" or (self.category in LEAVES and not self.is_class)


class TypeTable:
    """The types that have been met, by address. Each is read once."""

    def __init__(self, python: Interpreter, modules: Modules) -> None:
        self._python, self._modules = python, modules
        self.known: dict[int, PyType | None] = {}

    def at(self, address: int, depth: int = 0) -> PyType | None:
        """Returns the type at an address, or `None` if no type is there."""
        if address not in self.known:
            if not self._is_type(address):
                return None
            if len(self.known) >= _MOST_TYPES:
                self.known.clear()
            self.known[address] = self._read(address, depth)
        return self.known[address]

    def ancestors(self, pytype: PyType) -> list[PyType]:
        """Returns a class and all that it inherits from, its mixins too."""
        mro = self._python.objects.tuple_items(self.parts(pytype.address)[-1], _MOST_BASES)
        return list(filter(None, map(self.at, mro))) or [pytype]

    def parts(self, address: int) -> tuple[int, ...]:
        """Returns the addresses of a type's namespace and of its tuples `__bases__` and `__mro__`."""
        names = address + self._python.layout["PyTypeObject.tp_dict"]
        offsets = 0, _DICT_TO_MRO_BYTES - 8, _DICT_TO_MRO_BYTES
        return tuple(self._python.memory.word(names + offset) for offset in offsets)

    def methods(self, pytype: PyType) -> set[str]:
        """Returns the names that a class defines or inherits."""
        names = self._python.objects.names
        return {
            name for each in self.ancestors(pytype) for name in names(self._field(each.address, "dict"), 400)
        }

    def _field(self, address: int, name: str) -> int:
        return self._python.memory.word(address + self._python.layout[f"PyTypeObject.tp_{name}"])

    def _is_type(self, address: int) -> bool:
        word, root = self._python.memory.word, self._python.symbols["PyType_Type"]
        meta = word(address + TYPE_OFFSET)
        if meta != root and root not in (above := word(meta + TYPE_OFFSET), word(above + TYPE_OFFSET)):
            return False
        return bool(self._field(meta, "flags") & _IS_TYPE and self._field(address, "flags") & _READY)

    def _read(self, address: int, depth: int) -> PyType | None:
        full_name = self._python.objects.type_name(address)
        flags, basic_bytes = self._field(address, "flags"), self._field(address, "basicsize")
        item_bytes, base_address = self._field(address, "itemsize"), self._field(address, "base")
        if not full_name or depth > _MOST_BASES or max(basic_bytes, item_bytes) > _LARGEST_STRUCT_BYTES:
            return None
        base = self.at(base_address, depth + 1) if base_address else None
        module, _, name = full_name.rpartition(".")
        is_class = bool(flags & HEAP_TYPE) and not module
        module = self._module_name(address) if is_class else module
        source = self._modules.source_of(module) if module or is_class else self._library_at(address)
        if module == "builtins":  # Rust's extensions leave their classes there, but free them themselves.
            deallocator = address + self._python.layout["PyTypeObject.tp_basicsize"] + _SIZE_TO_DEALLOC_BYTES
            module, source = "", self._library_at(self._python.memory.word(deallocator))
        # A class of the user's may well be called `list` or `function`.
        own_category = None if is_class and source.origin != "standard" else _CATEGORIES.get(full_name)
        category = own_category or (base.category if base else "object")
        dict_offset = self._field(address, "dictoffset")
        dict_offset = dict_offset if dict_offset < basic_bytes else 0
        members = (base.members if base else ()) + self._members(address, basic_bytes)
        taken = {dict_offset, self._field(address, "weaklistoffset"), *(offset for _, offset in members)}
        words = range(16, basic_bytes, 8)[:_MOST_OPAQUE_WORDS] if category == "object" else ()
        opaque_offsets = tuple(offset for offset in words if offset not in taken)
        package = module.partition(".")[0] or source.package
        is_value = adapter_of(package).objects_are_values and source.origin != "user"
        is_value |= category in BUFFER_READERS or full_name in ("_io.BytesIO", "_io.StringIO")
        extends_base = base is None or (basic_bytes > base.basic_bytes and not base.opaque_offsets)
        in_c = bool(opaque_offsets) and extends_base
        owns = (in_c and source.origin != "standard") or package in _STANDARD_OWNERS
        finalizes = is_class and source.origin != "standard" and bool(self._field(address, "finalize"))
        is_handle = category == "object" and (owns or finalizes or bool(base and base.is_handle))
        class_names = (base.class_names if base else frozenset()) | {name}
        file = self._modules.file_of(self._modules.by_name.get(module, 0))
        return PyType(
            address, name, category, base, class_names, file, source, flags, basic_bytes, item_bytes,
            dict_offset, members, opaque_offsets, is_value, is_handle, is_class,
        )  # fmt: skip

    def _library_at(self, address: int) -> Source:
        """Returns the library whose file holds a static type. Some extensions give their types no module."""
        mapping = self._python.memory.mapping_at(address)
        source = source_of(mapping.path) if mapping else STANDARD
        return source if source.origin == "library" else STANDARD

    def _module_name(self, address: int) -> str:
        objects = self._python.objects
        for key, value in objects.dict_items(self._field(address, "dict"), 400):
            if objects.text(key, 10) == "__module__":
                return objects.text(value) or ""
        return ""

    def _members(self, address: int, basic_bytes: int) -> tuple[tuple[str, int], ...]:
        memory, layout = self._python.memory, self._python.layout
        found = []
        first, size = self._field(address, "members"), layout["sizeof PyMemberDef"]
        for member in range(first, first + _MOST_MEMBERS * size, size) if first else ():
            if not (name := memory.word(member + layout["PyMemberDef.name"])):
                break
            offset = memory.word(member + layout["PyMemberDef.offset"])
            holds_object = memory.integer(member + layout["PyMemberDef.type"], 4) in _OBJECT_MEMBERS
            if holds_object and 16 <= offset < basic_bytes:
                found.append((memory.c_string(name, 80).decode(errors="replace"), offset))
        return tuple(found)
