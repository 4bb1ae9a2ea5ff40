"""A stage frees its blocks beneath one that lives on."""

import ctypes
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
second_stage = b"y" * (200 << 20)
time.sleep(14)
print(total + len(last) + len(second_stage))
