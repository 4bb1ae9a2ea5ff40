"""The allocators' own totals, which tell a native leak from fragmentation and from Python objects."""

from __future__ import annotations

import sys
from time import thread_time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Both totals take longer as the heap grows, and the job waits. A reading this slow is the last one.
_SLOW_SECONDS = 0.012
_MALLINFO = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


def _find_mallinfo() -> Callable[[], Any] | None:
    """Only glibc has it. Before 2.33 its fields wrap round at 4 GiB, which the analysis allows for."""
    try:
        import ctypes
    except ImportError:
        return None
    libc = ctypes.CDLL(None)
    for name, field in (("mallinfo2", ctypes.c_size_t), ("mallinfo", ctypes.c_uint)):
        if hasattr(libc, name):
            function = libc[name]
            fields = [(field_name, field) for field_name in _MALLINFO.split()]
            function.restype = type("Mallinfo", (ctypes.Structure,), {"_fields_": fields})
            return function
    return None


_mallinfo = _find_mallinfo()


def _malloc_totals() -> dict[str, int]:
    if _mallinfo is None:
        return {}
    info = _mallinfo()
    return {"malloc_used": info.uordblks + info.hblkhd, "malloc_free": info.fordblks}


def _python_totals() -> dict[str, int]:
    return {"python_blocks": sys.getallocatedblocks()}


class Heap:
    def __init__(self) -> None:
        self._readers = [_python_totals, _malloc_totals]

    def totals(self) -> dict[str, int]:
        totals = {}
        for read in list(self._readers):
            start = thread_time()
            totals.update(read())
            if thread_time() - start > _SLOW_SECONDS:
                self._readers.remove(read)
        return totals
