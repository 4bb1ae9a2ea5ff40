"""A pool has far more workers than cores."""

import multiprocessing
import os
import sys
import time

CURED = "cured" in sys.argv


def load():
    global model
    model = b"x" * (50 << 20)


def work(number):
    return model[number]


workers = len(os.sched_getaffinity(0)) * (1 if CURED else 6)
with multiprocessing.get_context("fork").Pool(workers, load) as pool:
    total = 0
    for _ in range(60):
        total += sum(pool.map(work, range(100)))
        time.sleep(0.2)
print(total)
