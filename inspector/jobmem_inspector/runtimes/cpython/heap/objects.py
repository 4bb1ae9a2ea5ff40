"""Reads an object's type, length, size and references. The job keeps running, so every length is bounded."""

from collections.abc import Iterator
from itertools import pairwise

from jobmem_inspector.native.blocks.buffers import ADDRESS_LIMIT, LOWEST_ADDRESS, sample_indices
from jobmem_inspector.runtimes.cpython.heap.hidden import ExitHandlers, Tees
from jobmem_inspector.runtimes.cpython.heap.modules import Modules
from jobmem_inspector.runtimes.cpython.heap.pytypes import (
    HAS_GC,
    HEAP_TYPE,
    INLINE_VALUES,
    MANAGED_DICT,
    PyType,
    TypeTable,
)
from jobmem_inspector.runtimes.cpython.interpreter import REFERENCE_MASK, Code, Interpreter
from jobmem_inspector.runtimes.cpython.libraries.table import REFERENCE_READERS
from jobmem_inspector.runtimes.cpython.objects import SIZE_OFFSET, TYPE_OFFSET
from jobmem_inspector.runtimes.cpython.references import (
    ATTRIBUTE,
    ENTRY,
    HIDDEN,
    ITEM,
    KEY,
    VARIABLE,
    Reference,
)

# No header declares these structures. They are the same from 3.7 to 3.15, and tested in each.
_DEQUE_RIGHT, _DEQUE_RIGHT_INDEX, _DEQUE_MAXLEN, _DEQUE_BLOCK_ITEMS, _MOST_DEQUE_BLOCKS = 32, 48, 64, 64, 64
_LRU_CACHE, _LRU_FUNCTION, _LRU_MAXSIZE, _LRU_RESULT = 72, 88, 96, 48
_CYCLE_SAVED = _BUILTIN_SELF = 24
_INNER = {"lru_cache": _LRU_CACHE, "cycle": _CYCLE_SAVED}
_ELEMENT_TEXT, _ELEMENT_TAIL, _ELEMENT_EXTRA, _EXTRA_LENGTH, _EXTRA_CHILDREN = 24, 32, 40, 8, 24
_MOST_LENGTH, _MOST_VARIABLES, _MOST_ATTRIBUTES, _MOST_CACHED = 1 << 36, 256, 5000, 4000
# A dict or a tuple this small is a record, whose parts are not alike.
_RECORD_ITEMS = 16
_LEAST_CAPTURED_BYTES = 512
_COUNT, _NOT_IN_COUNT = 0xFFFF_FFFF, 0xFFFF_0000_0000  # A freed object has a pointer there.


class Heap:
    """Reads the Python objects of one process by their addresses."""

    def __init__(self, python: Interpreter) -> None:
        self.python, self.memory, self.layout = python, python.memory, python.layout
        self.modules = Modules(python)
        self.types = TypeTable(python, self.modules)
        self.exit_handlers, self._tees = ExitHandlers(python, self.type_of), Tees(python)
        self._word, self._known = python.memory.word, self.types.known
        self._variables: dict[Code, list[str | None]] = {}
        self._texts: dict[int, str | None] = {}
        self._keys: dict[int, tuple[int, ...]] = {}

    def refresh(self) -> None:
        """Drops cached strings and reads any new modules. Call it at the start of each turn."""
        self._texts.clear()
        self._keys.clear()
        self.modules.refresh()

    def type_of(self, address: int) -> PyType | None:
        """Returns the type of the live object at an address, or `None` if there seems to be none."""
        if address & 7 or not LOWEST_ADDRESS <= address < ADDRESS_LIMIT:
            return None
        if address == self.exit_handlers.array:
            return self.exit_handlers.pytype
        count = self._word(address)
        if count & _NOT_IN_COUNT or not count & _COUNT:
            return None
        type_address = self._word(address + TYPE_OFFSET)
        return self._known.get(type_address) or self.types.at(type_address)

    def category_of(self, address: int) -> str | None:
        return pytype.category if (pytype := self.type_of(address)) else None

    def type_name_of(self, address: int) -> str:
        """Returns the name of an object's type, or an empty string if there seems to be no object."""
        return pytype.name if (pytype := self.type_of(address)) else ""

    def reference_count(self, address: int) -> int:
        return 1 if address == self.exit_handlers.array else self._word(address) & _COUNT

    def length(self, address: int, pytype: PyType) -> int | None:
        """Returns a container's number of items, or `None` for any other object."""
        category = pytype.category
        if category in _INNER:
            inner = self._word(address + _INNER[category])
            return self._word(inner + SIZE_OFFSET) % _MOST_LENGTH if self.type_of(inner) else 0
        if category == "tee":
            return self._tees.length(address)
        if category == "atexit":
            return self.exit_handlers.length()
        if category == "element":
            return self._word(self._word(address + _ELEMENT_EXTRA) + _EXTRA_LENGTH) % _MOST_LENGTH
        if category == "set":
            return self._word(address + self.layout["PySetObject.used"]) % _MOST_LENGTH
        if category in ("list", "dict", "tuple", "deque"):
            return self._word(address + SIZE_OFFSET) % _MOST_LENGTH
        return None

    def bound(self, address: int, pytype: PyType) -> int | None:
        """Returns the `maxlen` of a deque or the `maxsize` of an `lru_cache`, if it has one."""
        offset = {"deque": _DEQUE_MAXLEN, "lru_cache": _LRU_MAXSIZE}.get(pytype.category)
        most = self._word(address + offset) if offset else 0
        return most if 0 < most < _MOST_LENGTH else None

    def own_bytes(self, address: int, pytype: PyType) -> int:
        """Estimates an object's shallow size, as `sys.getsizeof` would give it."""
        category, size = pytype.category, pytype.basic_bytes + (16 if pytype.flags & HAS_GC else 0)
        if category in ("object", "atom", "int"):
            return size + (40 if pytype.flags & MANAGED_DICT or pytype.dict_offset else 0)
        if category == "str":
            width = self._word(address + self.layout["PyASCIIObject.state"]) >> 2 & 7
            return self.layout["sizeof PyASCIIObject"] + 8 + self._word(address + 16) % _MOST_LENGTH * width
        if category in ("bytes", "bytearray"):
            return size + self._word(address + SIZE_OFFSET) % _MOST_LENGTH
        # Bytes for each item, with the spare room that the container has on average.
        each = {"dict": 40, "lru_cache": 40, "set": 50, "list": 9}.get(category, 8)
        return size + each * (self.length(address, pytype) or 0) + (96 if category == "dict" else 0)

    def integer(self, address: int) -> int | None:
        """Returns the value of an `int` that is not negative and fits in 60 bits, or else `None`."""
        if self.category_of(address) != "int":
            return None
        digits = self._word(address + SIZE_OFFSET)
        if self.python.minor >= 12:
            digits = -1 if digits & 3 == 2 else digits >> 3
        low, high = self.memory.integer(address + 24, 4), self.memory.integer(address + 28, 4)
        return (0, low, low | high << 30)[digits] if 0 <= digits <= 2 else None

    def text(self, key: int | str) -> str | None:
        if isinstance(key, str):
            return key
        if key not in self._texts:
            if len(self._texts) >= _MOST_CACHED:
                self._texts.clear()
            self._texts[key] = self.python.objects.text(key, 80)
        return self._texts[key]

    def attribute(self, address: int, name: str) -> int:
        """Returns the address of an object's attribute, or 0 if it has none of that name."""
        if (pytype := self.type_of(address)) is None:
            return 0
        is_namespace = pytype.category in ("type", "module")
        found = self.references(address, pytype, 0) if is_namespace else self.attributes(address, pytype)
        return next((value for _, key, value, _ in found if self.text(key) == name), 0)

    def cached_code(self, cache: int) -> Code | None:
        """Returns the code of the function that an `lru_cache` wraps."""
        return self.code_of(self._word(cache + _LRU_FUNCTION))

    def references(self, address: int, pytype: PyType, most_items: int) -> Iterator[Reference]:
        """Yields all of an object's attributes and a sample of its items. A target may be no live object."""
        category, word = pytype.category, self._word
        if category == "dict":
            yield from self._entries(address, max(most_items, _RECORD_ITEMS))
        elif category == "list":
            items = word(address + self.layout["PyListObject.ob_item"])
            yield from self.items(items, word(address + SIZE_OFFSET), most_items)
        elif category == "tuple":
            items = address + self.layout["PyTupleObject.ob_item"]
            yield from self.items(items, word(address + SIZE_OFFSET), max(most_items, _RECORD_ITEMS))
        elif category == "object":
            yield from self._in_structure(address, pytype)
        elif category in ("type", "module"):
            at = self.layout["PyTypeObject.tp_dict" if category == "type" else "PyModuleObject.md_dict"]
            yield from self.names(word(address + at))
            return
        elif category == "builtin":  # A bound one, such as `rows.append`, keeps its object.
            yield HIDDEN, None, word(address + _BUILTIN_SELF), 1.0
            return
        elif category == "function":
            yield from self._in_function(address)
            return
        elif category in _INNER:
            inner = word(address + _INNER[category])
            if (inner_type := self.type_of(inner)) and inner_type.category in ("dict", "list"):
                # A bounded cache keeps each result in a link of its list.
                linked = self.bound(address, pytype) is not None
                for edge, key, value, count in self.references(inner, inner_type, most_items):
                    yield edge, key, word(value + _LRU_RESULT) if linked and edge == ENTRY else value, count
            return
        else:
            yield from self._in_other_categories(address, category, most_items)
        if pytype.members or pytype.dict_offset or pytype.flags & MANAGED_DICT:
            yield from self.attributes(address, pytype)

    def attributes(self, address: int, pytype: PyType) -> Iterator[Reference]:
        """Yields an instance's slots and the entries of its `__dict__`, wherever this release keeps them."""
        for name, offset in pytype.members:
            yield ATTRIBUTE, name, self._word(address + offset), 1.0
        names, values = self.dict_or_values(address, pytype)
        if names:
            yield from self.names(names)
        elif values and pytype.flags & HEAP_TYPE:
            keys = self._shared_keys(pytype)
            count = len(keys) if self.python.minor < 13 else self.memory.integer(values - 8, 1)
            for key, value in zip(keys, self.memory.words(values, min(len(keys), count)), strict=False):
                yield ATTRIBUTE, key, value, 1.0

    def dict_or_values(self, address: int, pytype: PyType) -> tuple[int, int]:
        """Returns the addresses of an instance's `__dict__`, and of its attributes' values if it has none."""
        word, minor = self._word, self.python.minor
        names = values = 0
        if minor < 11 or not pytype.flags & MANAGED_DICT:
            names = word(address + pytype.dict_offset) if pytype.dict_offset else 0
        elif (names := word(address - 24)) & 1:  # Until its dict is asked for, an object has only values.
            names, values = 0, names + 1
        elif minor == 11:
            values = word(address - 32)
        elif minor >= 13 and pytype.flags & INLINE_VALUES:
            values = address + pytype.basic_bytes + self.layout["PyDictValues.values"]
        return names, values

    def names(self, namespace: int) -> Iterator[Reference]:
        for key, value in self.python.objects.dict_items(namespace, _MOST_ATTRIBUTES):
            yield ATTRIBUTE, key, value, 1.0

    def variables(self, code: Code, first: int) -> Iterator[Reference]:
        """Yields the bound variables of a frame, whose first one lies at `first`."""
        names = self._variable_names(code)
        for name, value in zip(names, self.memory.words(first, len(names)), strict=False):
            if value and name:
                yield VARIABLE, (code, name), self._through_cell(value & REFERENCE_MASK), 1.0

    def value_stack(self, code: Code, first: int) -> list[int]:
        """Returns a frame's value stack from the bottom. Its top is not known, so the last may be stale."""
        return [value & REFERENCE_MASK for value in self._stack_words(code, first)]

    def indexed_sequences(self, code: Code, first: int) -> dict[int, int]:
        """Returns how far each `for` is in its list or tuple, by address. From 3.15 it makes no iterator."""
        words = self._stack_words(code, first) if self.python.minor >= 15 else ()
        tagged = ((value & REFERENCE_MASK, index >> 2) for value, index in pairwise(words) if index & 3 == 3)
        return {value: index for value, index in tagged if self.category_of(value) in ("list", "tuple")}

    def _stack_words(self, code: Code, first: int) -> tuple[int, ...]:
        depth = self.memory.integer(code.address + self.layout["PyCodeObject.co_stacksize"], 4)
        return self.memory.words(first + 8 * len(self._variable_names(code)), min(depth, 24))

    def frame_of(self, address: int, category: str) -> tuple[Code, int] | None:
        """Returns the code of a generator or a frame object, and the address of its first variable."""
        word, layout = self._word, self.layout
        if self.python.minor < 11:
            frame = address if category == "frame" else word(address + layout["PyGenObject.gi_frame"])
            code_at, first = layout["PyFrameObject.f_code"], layout["PyFrameObject.f_localsplus"]
        else:
            executing = 4 if self.python.minor >= 15 else 0
            if category == "frame":
                frame = word(address + layout["PyFrameObject.f_frame"])
            elif (
                self.memory.integer(address + layout["PyGenObject.gi_frame_state"], 1, signed=True)
                <= executing
            ):
                frame = address + layout["PyGenObject.gi_iframe"]
            else:
                return None  # It has finished, and its variables are stale.
            code_at = layout.get(
                "_PyInterpreterFrame.f_code", layout.get("_PyInterpreterFrame.f_executable", 0)
            )
            first = layout["_PyInterpreterFrame.localsplus"]
        code = self.python.code(word(frame + code_at) & REFERENCE_MASK) if frame else None
        return (code, frame + first) if code else None

    def items(self, first: int, length: int, most: int, numbered: bool = True) -> Iterator[Reference]:
        # The seed keeps similar lists from all being judged by their first item, which is often a header.
        chosen = sample_indices(length % _MOST_LENGTH, most, first)
        for index in chosen:
            yield ITEM, index if numbered else None, self._word(first + 8 * index), length / len(chosen)

    def list_items(self, address: int, length: int) -> tuple[int, ...]:
        return self.memory.words(self._word(address + self.layout["PyListObject.ob_item"]), length)

    def _entries(self, address: int, most: int) -> Iterator[Reference]:
        word, layout = self._word, self.layout
        first, count, width = self.python.objects.dict_entries(word(address + layout["PyDictObject.ma_keys"]))
        split, used = word(address + layout["PyDictObject.ma_values"]), word(address + SIZE_OFFSET)
        pairs = []
        for index in sample_indices(count % _MOST_LENGTH, most):
            entry = first + 8 * (width * index + width - 2)
            value = word(split + layout.get("PyDictValues.values", 0) + 8 * index if split else entry + 8)
            if value:
                pairs.append((word(entry), value))
        for key, value in pairs:
            weight = max(1.0, used % _MOST_LENGTH / len(pairs))
            yield ENTRY, key, value, weight
            if width == 3 or weight > 1:  # A record's keys are shared strings.
                yield KEY, None, key, weight

    def _in_structure(self, address: int, pytype: PyType) -> Iterator[Reference]:
        """Yields each word of an unknown C struct, as any that points at an object may be a reference."""
        for offset in pytype.opaque_offsets:
            yield HIDDEN, None, self._word(address + offset), 1.0
        if pytype.item_bytes == 8:
            items = self.memory.words(address + pytype.basic_bytes - 8, min(self._word(address + 16), 64))
            yield from ((HIDDEN, None, value, 1.0) for value in items)

    def _in_function(self, address: int) -> Iterator[Reference]:
        word, layout, objects = self._word, self.layout, self.python.objects
        closure = objects.tuple_items(word(address + layout["PyFunctionObject.func_closure"]), 64)
        defaults = objects.tuple_items(word(address + layout["PyFunctionObject.func_defaults"]), 64)
        kept = [*map(self._through_cell, closure), *defaults]
        # Few of them could hold anything, and their names cost more to read than they do.
        if any(map(self._could_hold, kept)) and (code := self.code_of(address)):
            names = self._variable_names(code)
            arguments = self.memory.integer(code.address + layout["PyCodeObject.co_argcount"], 4)
            names = names[len(names) - len(closure) :] + names[arguments - len(defaults) : arguments]
            for name, value in zip(names, kept, strict=False):
                yield VARIABLE, (code, name), value, 1.0
        for field in ("func_dict", "func_kwdefaults"):
            if namespace := word(address + layout[f"PyFunctionObject.{field}"]):
                yield from self.names(namespace)

    def _could_hold(self, address: int) -> bool:
        if (pytype := self.type_of(address)) is None:
            return False
        return not pytype.is_leaf or self.own_bytes(address, pytype) >= _LEAST_CAPTURED_BYTES

    def _in_other_categories(self, address: int, category: str, most: int) -> Iterator[Reference]:
        word, layout = self._word, self.layout
        if category in REFERENCE_READERS:
            yield from REFERENCE_READERS[category](self, address, most)
        elif category == "set":
            table = word(address + layout["PySetObject.table"])
            chosen = sample_indices((word(address + layout["PySetObject.mask"]) + 1) % _MOST_LENGTH, 4 * most)
            # A deleted entry has the hash -1.
            entries = (self.memory.words(table + 16 * index, 2) for index in chosen)
            keys = [entry[0] for entry in entries if entry and entry[0] and entry[1] != (1 << 64) - 1]
            used = word(address + layout["PySetObject.used"]) % _MOST_LENGTH
            yield from ((ITEM, None, key, max(1.0, used / len(keys))) for key in keys)
        elif category == "element":
            extra = word(address + _ELEMENT_EXTRA)
            for value in (word(address + _ELEMENT_TEXT), word(address + _ELEMENT_TAIL), word(extra)):
                yield HIDDEN, None, value & REFERENCE_MASK, 1.0
            yield from self.items(word(extra + _EXTRA_CHILDREN), word(extra + _EXTRA_LENGTH), most)
        elif category == "local":  # Somewhere in it is a dict with each thread's attributes.
            for table in self.memory.words(address + 16, 6):
                tables = self.python.objects.dict_items(table, 64) if self.type_of(table) else ()
                yield from (each for _, namespace in tables for each in self.names(namespace))
        elif category == "tee":
            yield from self._tees.references(address, most)
        elif category == "atexit":
            yield from self.exit_handlers.references(most)
        elif category == "deque":
            yield from self._in_deque(address, most)
        elif category == "cell":
            yield HIDDEN, None, self._through_cell(address), 1.0
        elif category in ("generator", "frame") and (frame := self.frame_of(address, category)):
            yield from self.variables(*frame)
            if category == "generator":  # It has what it awaits, or iterates over, on its stack.
                yield from ((HIDDEN, None, value, 1.0) for value in self.value_stack(*frame)[:4])

    def _in_deque(self, address: int, most: int) -> Iterator[Reference]:
        """Yields a sample of a deque's items. Its blocks are linked, so only the newer end is reached."""
        word = self._word
        length = word(address + SIZE_OFFSET) % _MOST_LENGTH
        last = word(address + _DEQUE_RIGHT_INDEX) % _DEQUE_BLOCK_ITEMS
        blocks = [word(address + _DEQUE_RIGHT)]
        chosen = sample_indices(min(length, _DEQUE_BLOCK_ITEMS * _MOST_DEQUE_BLOCKS), most)
        for back in chosen:
            block, index = divmod(last - back, _DEQUE_BLOCK_ITEMS)
            while len(blocks) <= -block:
                blocks.append(word(blocks[-1]))
            yield ITEM, None, word(blocks[-block] + 8 + 8 * index), length / len(chosen)

    def _through_cell(self, address: int) -> int:
        is_cell = self.category_of(address) == "cell"
        return self._word(address + self.layout["PyCellObject.ob_ref"]) if is_cell else address

    def code_of(self, function: int) -> Code | None:
        return self.python.code(self._word(function + self.layout["PyFunctionObject.func_code"]))

    def _variable_names(self, code: Code) -> list[str | None]:
        if code not in self._variables:
            if len(self._variables) >= _MOST_CACHED // 8:
                self._variables.clear()
            self._variables[code] = self.python.local_names(code)[:_MOST_VARIABLES]
        return self._variables[code]

    def _shared_keys(self, pytype: PyType) -> tuple[int, ...]:
        if pytype.address not in self._keys:
            table = self._word(pytype.address + self.layout["PyHeapTypeObject.ht_cached_keys"])
            first, count, width = self.python.objects.dict_entries(table)
            self._keys[pytype.address] = self.memory.words(first, min(count, 64) * width)[width - 2 :: width]
        return self._keys[pytype.address]
