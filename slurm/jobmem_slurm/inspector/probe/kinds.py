"""What can be learnt from a type without running the job's code.

`isinstance`, `getattr`, `len`, `hash` and `==` all call methods that an object or its metaclass may
override. Here and in the walk, everything goes through the descriptors of the built-in types instead.
"""

from __future__ import annotations

from types import BuiltinFunctionType, GetSetDescriptorType, MemberDescriptorType, MethodDescriptorType

from .origins import STANDARD, origin_of_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

bases_of = vars(type)["__mro__"].__get__
members_of = vars(type)["__dict__"].__get__
name_of = vars(type)["__name__"].__get__
_module_of = vars(type)["__module__"].__get__

SCALAR, IGNORED, OBJECT, OPAQUE = "scalar", "ignored", "object", "opaque"
# The first of these among a type's bases gives its form.
_FORMS = {
    **dict.fromkeys(("builtins.str", "builtins.bytes", "builtins.int", "builtins.float"), SCALAR),
    **dict.fromkeys(("builtins.complex", "builtins.bytearray", "array.array", "numpy.generic"), SCALAR),
    **dict.fromkeys(
        (
            "builtins.NoneType", "builtins.bool", "builtins.code", "builtins.builtin_function_or_method",
            "builtins.getset_descriptor", "builtins.member_descriptor", "builtins.method_descriptor",
            "builtins.wrapper_descriptor", "builtins.property", "builtins.mappingproxy", "builtins.module",
            "builtins.weakref", "weakref.ReferenceType", "_abc._abc_data", "_collections._tuplegetter",
            "collections._tuplegetter", "_frozen_importlib.ModuleSpec", "numpy.dtype", "numpy.ufunc",
            "_frozen_importlib_external.FileLoader", "typing._Final",
        ),
        IGNORED,
    ),
    "builtins.type": "class",
    "builtins.list": "sequence",
    "builtins.tuple": "sequence",
    "collections.deque": "deque",
    "builtins.dict": "dict",
    "builtins.set": "set",
    "builtins.frozenset": "set",
    "builtins.function": "function",
    "builtins.generator": "generator",
    "builtins.coroutine": "coroutine",
    "functools._lru_cache_wrapper": "lru_cache",
    "numpy.ndarray": "ndarray",
    "torch._C.TensorBase": "tensor",
    "torch._C._TensorBase": "tensor",
    "PIL.Image.Image": "image",
    "mmap.mmap": "mmap",
    "_io.FileIO": "file",
    "_socket.socket": "socket",
    "threading.Thread": "thread",
    "subprocess.Popen": "process",
    "multiprocessing.popen_fork.Popen": "process",
}  # fmt: skip
# A `__dict__` written in C is trusted only from these: a proxy's would ask the object behind it.
_PLAIN_DICT = vars(type("Plain", (), {}))["__dict__"].__doc__
_TRUSTED_MODULES = ("builtins", "types", "collections", "functools", "_io", "io")


class Kind:
    """`base` is the class that gave the form, and `native` means that a library's C code made the object."""

    __slots__ = ("base", "cls", "dict_of", "form", "module", "name", "native", "size_of", "slots")

    def __init__(self, cls: type) -> None:
        self.cls, self.name, self.module = cls, name_of(cls), module_name(cls)
        self.form = OBJECT
        self.base: Any = object
        self.native = False
        self.size_of: Callable[[Any], int] = object.__sizeof__
        self.slots: list[tuple[str, Callable[[Any], Any]]] = []
        self.dict_of: Callable[[Any], Any] | None = None
        trusted = True
        for base in bases_of(cls)[-2::-1]:
            module, members = module_name(base), members_of(base)
            form = _FORMS.get(f"{module}.{name_of(base)}")
            if type(members.get("__new__")) is BuiltinFunctionType:
                self.native = self.native or origin_of_module(module) != STANDARD
                self.form = OPAQUE if self.form == OBJECT else self.form
            if form:
                self.form, self.base = form, base
            if type(members.get("__sizeof__")) is MethodDescriptorType:
                self.size_of = members["__sizeof__"]
            found = members.get("__dict__")
            if type(found) is GetSetDescriptorType or type(found) is MemberDescriptorType:
                trusted = trusted and (found.__doc__ == _PLAIN_DICT or module in _TRUSTED_MODULES)
                self.dict_of = found.__get__ if trusted else None
            if "__slots__" in members:
                self.slots += [
                    (name, member.__get__)
                    for name, member in members.items()
                    if type(member) is MemberDescriptorType and member.__objclass__ is base
                ]
        if self.form == OBJECT and not (self.dict_of or self.slots):
            self.form = OPAQUE


def module_name(cls: type) -> str:
    try:
        name = _module_of(cls)
    except AttributeError:
        return ""
    return name if type(name) is str else ""
