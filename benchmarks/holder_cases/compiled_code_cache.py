"""A cache of small Python objects, each of which owns a large native block."""

import ctypes
import time

libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
PROGRAM_BYTES = 700_000


class Kernel:
    def __init__(self):
        self.program = ctypes.memset(libc.malloc(PROGRAM_BYTES), 1, PROGRAM_BYTES)

    def __del__(self):
        libc.free(self.program)


kernels = {}
for length in range(150):
    shape = length, 16
    if shape not in kernels:
        kernels[shape] = Kernel()
    time.sleep(0.2)
