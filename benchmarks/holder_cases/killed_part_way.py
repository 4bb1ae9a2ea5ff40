"""Keeps every result for a final score, and needs about three times its limit."""

import os
import time

from tqdm import trange


def predict(count):
    results = []
    for _ in trange(count):
        results.append(os.urandom(1 << 20))
        time.sleep(0.08)
    return results


print(max(map(len, predict(1100))))
