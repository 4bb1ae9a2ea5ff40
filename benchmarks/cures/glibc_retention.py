"""A stage frees its blocks beneath one that lives on, and the next does not use malloc."""

import ctypes
import mmap
import sys
import time

CURED = "cured" in sys.argv
blocks = []
for _ in range(40):
    blocks += [bytearray(b"x") * 100_000 for _ in range(70)]
    time.sleep(0.1)
total, last = sum(map(len, blocks)), blocks[-1]
blocks.clear()
if CURED:
    ctypes.CDLL("libc.so.6").malloc_trim(0)
time.sleep(2)
second_stage = mmap.mmap(-1, 200 << 20, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE)
time.sleep(14)
print(total + len(last) + len(second_stage))
