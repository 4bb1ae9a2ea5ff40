"""What an object holds beyond its own bytes: buffers, descriptors, threads and processes.

Amounts are keyed by the resource that they count towards, or are counts: `graph` of autograd operations,
`bottomless` of graphs too deep to follow, `views` of small views into large buffers, and `native` of objects
that a library's C code made.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .kinds import Kind

    Amounts = dict[str, float]

_ONE_BYTE_MODES = ("1", "L", "P")


def attributes(value: Any, kind: Kind) -> dict[str, Any]:
    names = kind.dict_of(value) if kind.dict_of else None
    return names if type(names) is dict else {}


def _of_image(value: Any, kind: Kind) -> Amounts:
    """Pillow keeps pixels in C, four bytes each in most modes, and only once the image is loaded."""
    names = attributes(value, kind)
    pixels: Any = names.get("_im", names.get("im"))
    if type.__repr__(type(pixels)) != "<class 'ImagingCore'>":
        return {}
    width, height = pixels.size
    depth = 1 if pixels.mode in _ONE_BYTE_MODES else 2 if pixels.mode.startswith("I;16") else 4
    return {"anon": width * height * depth}


def _of_ndarray(value: Any, kind: Kind) -> Amounts:
    whole, size_of = kind.base.base.__get__(value), kind.base.nbytes.__get__
    return {"views": 1} if issubclass(type(whole), kind.base) and size_of(whole) > 2 * size_of(value) else {}


def _of_mmap(value: Any, kind: Kind) -> Amounts:
    return {} if kind.base.closed.__get__(value) else {"shmem": kind.base.__len__(value), "files": 1}


def _of_file(value: Any, kind: Kind) -> Amounts:
    return {} if kind.base.closed.__get__(value) else {"files": 1}


def _of_socket(value: Any, kind: Kind) -> Amounts:
    return {"files": 1} if kind.base.fileno(value) >= 0 else {}


def _of_thread(value: Any, kind: Kind) -> Amounts:
    ident = attributes(value, kind).get("_ident")
    running = sys.modules["threading"]._active
    return {"threads": 1} if type(ident) is int and running.get(ident) is value else {}


def _of_process(value: Any, kind: Kind) -> Amounts:
    return {"processes": 1} if attributes(value, kind).get("returncode", 0) is None else {}


MEASURES = {
    "image": _of_image,
    "ndarray": _of_ndarray,
    "mmap": _of_mmap,
    "file": _of_file,
    "socket": _of_socket,
    "thread": _of_thread,
    "process": _of_process,
}
