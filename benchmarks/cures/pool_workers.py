"""Compiled code leaks in a pool's spawned workers. The cure is at the line that the trace names."""

import ctypes
import multiprocessing
import sys
import time

CURED = "cured" in sys.argv
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


def work(number):
    block = libc.malloc(1 << 20)  # LEAK
    ctypes.memset(block, 1, 1 << 20)
    if CURED:
        libc.free(ctypes.c_void_p(block))
    time.sleep(0.15)
    return number


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        print(sum(pool.map(work, range(260))))
