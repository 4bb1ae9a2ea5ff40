"""Grows for some seconds in a way that no holder explains: `job.py KIND SECONDS [LIBRARY]`."""

import ctypes
import gc
import multiprocessing
import sys
import time

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


def steps(pause):
    end, step = time.monotonic() + float(sys.argv[2]), 0
    while time.monotonic() < end:
        yield step
        step += 1
        time.sleep(pause)


def lose(value):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def small_objects():
    for step in steps(0.05):
        for _ in range(100):
            lose(iter([step + number / 7 for number in range(40)]))


def large_objects():
    for step in steps(0.05):
        for part in range(40):
            lose([("body", f"{step:04} {part:02} " * 500)])


def cycles():
    """So many old objects put the next full collection far off."""
    import numpy as np

    class Table:
        def __init__(self):
            self.values, self.accessor = np.ones(400_000), [self]

    catalogue = [[number] for number in range(600_000)]
    gc.collect()
    for _ in steps(0.25):
        table = Table()
        rows = [[number] for number in range(1500)]
        del rows
    return catalogue, table


def freed_below_a_block():
    chunks = []
    for step in steps(0.1):
        if step < 100:
            chunks += [bytearray(b"x") * 100_000 for _ in range(30)]
        else:
            del chunks[:-1]


def own_allocator():
    library = ctypes.CDLL(sys.argv[3])
    for _ in steps(1):
        library.read_table()


def missing_free(size=60_000):
    for _ in steps(0.05):
        ctypes.memset(libc.malloc(size), 1, size)


def missing_free_in_workers():
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.map(missing_free, [250_000] * 2)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
