"""Leaks through a library, and spends nearly all its time in a generator that has returned by then."""

import ctypes
import importlib
import time

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
solver = importlib.import_module("solver")


def main():
    for _ in range(30_000):
        sum(time.sleep(0.005) is None for _ in range(2))
        block = solver.solve(libc)  # generator
        ctypes.memset(block, 1, 50_000)


main()
