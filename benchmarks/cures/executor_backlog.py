"""Tasks are submitted faster than they run, each with a large argument."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

CURED = "cured" in sys.argv


def work(block):
    time.sleep(0.07)
    return block[0]


total, futures = 0, []
with ThreadPoolExecutor(1) as executor:
    for number in range(400):
        futures.append(executor.submit(work, bytes([number % 256]) * (2 << 20)))
        time.sleep(0.05)
        if CURED and len(futures) == 10:
            total += sum(future.result() for future in futures)
            futures = []
print(total + sum(future.result() for future in futures))
