"""A pool works faster than its results are read. It has threads, so that no pipe sets the pace."""

import itertools
import sys
import time
from multiprocessing.pool import ThreadPool

CURED = "cured" in sys.argv


def work(number):
    time.sleep(0.22)
    return bytes([number % 256]) * (3 << 20)


with ThreadPool(1) as pool:
    numbers, total = iter(range(90)), 0
    while batch := list(itertools.islice(numbers, 10 if CURED else None)):
        for result in pool.imap(work, batch):
            total += result[0]
            time.sleep(0.45)
print(total)
