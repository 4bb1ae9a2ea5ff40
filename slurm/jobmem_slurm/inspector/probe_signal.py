"""Reaches the probe's thread in another process, or says why there is none."""

import ctypes
import os
import re
import signal
import struct
from typing import Literal

from jobmem_slurm.inspector.environment import HOOK_FOLDER
from jobmem_slurm.inspector.probe import THREAD_NAME

Obstacle = Literal["not-python", "isolated", "path-replaced", "not-loaded", "unreachable"]

# rt_tgsigqueueinfo, which the C library offers only within one process.
_SYSTEM_CALL = {"x86_64": 297, "aarch64": 240, "riscv64": 240, "ppc64le": 322, "s390x": 330}
_SI_QUEUE = -1
# The probe's thread starts before any of the job's, and the kernel lists threads by age.
_FIRST_THREADS = 16
_libc = ctypes.CDLL(None, use_errno=True)


def find_listener(pid: int) -> int | None:
    try:
        with os.scandir(f"/proc/{pid}/task") as threads:
            for _, thread in zip(range(_FIRST_THREADS), threads, strict=False):
                if _read(f"{thread.path}/comm").rstrip() == THREAD_NAME.encode():
                    return int(thread.name)
    except OSError:
        pass
    return None


def ring(pid: int, thread: int, token: int, ask: int) -> bool:
    """Signal that thread alone. After an `exec` it is gone, so the new program receives nothing."""
    number = _SYSTEM_CALL.get(os.uname().machine)
    if number is None:
        return False
    # A siginfo_t. Python shows its value as `si_status`. SIGURG is ignored wherever it is not wanted.
    info = struct.pack("iii4xiIi", signal.SIGURG, ask, _SI_QUEUE, os.getpid(), os.getuid(), token)
    arguments = map(ctypes.c_long, (number, pid, thread, signal.SIGURG))
    return bool(_libc.syscall(*arguments, info.ljust(128, b"\0")) == 0)


def obstacle(pid: int) -> Obstacle | None:
    """Why a process has no listener; `None` if it has ended. The arguments and environment go no further."""
    try:
        program = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    except PermissionError:
        return "unreachable"
    except OSError:
        return None
    if not program.startswith(("python", "pypy", "platform-python")):
        return "not-python"
    if _ignores_hook(_read(f"/proc/{pid}/cmdline").split(b"\0")[1:]):
        return "isolated"
    variables = _read(f"/proc/{pid}/environ").split(b"\0")
    hooked = any(each.startswith(b"PYTHONPATH=") and os.fsencode(HOOK_FOLDER) in each for each in variables)
    return "not-loaded" if hooked else "path-replaced"


def _ignores_hook(arguments: list[bytes]) -> bool:
    """Whether -I, -E or -S is among the interpreter's own options."""
    remaining = iter(arguments)
    for argument in remaining:
        flags = re.match(rb"-([^cmWX-]*)([cmWX]?)(.*)", argument, re.DOTALL)
        if flags is None:
            break
        if set(flags[1]) & set(b"IES"):
            return True
        if flags[2] in (b"c", b"m"):
            break
        if flags[2] and not flags[3]:
            next(remaining, None)
    return False


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
