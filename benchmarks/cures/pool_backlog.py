"""A pool works faster than its results are read."""

import itertools
import multiprocessing
import sys
import time

CURED = "cured" in sys.argv


def work(number):
    time.sleep(0.15)
    return bytes([number % 256]) * (3 << 20)


with multiprocessing.get_context("fork").Pool(1) as pool:
    numbers, total = iter(range(90)), 0
    while batch := list(itertools.islice(numbers, 10 if CURED else None)):
        for result in pool.imap(work, batch):
            total += result[0]
            time.sleep(0.4)
print(total)
