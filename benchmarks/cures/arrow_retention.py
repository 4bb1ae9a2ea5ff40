"""Arrow's pool keeps the tables of a first stage while a second runs."""

import sys
import time

import pyarrow

CURED = "cured" in sys.argv
tables = []
for step in range(40):
    tables.append(pyarrow.repeat(step, 900_000))
    time.sleep(0.1)
total = sum(map(len, tables))
tables.clear()
if CURED:
    pyarrow.default_memory_pool().release_unused()
time.sleep(2)
second_stage = b"y" * (200 << 20)
time.sleep(14)
print(total + len(second_stage))
