"""A healthy search. Its data loads slowly, and each candidate is freed before a larger one is fitted."""

import time

import numpy as np


def build(parts, pause):
    built = []
    for _ in range(parts):
        built.append(np.ones(450_000))
        time.sleep(pause)
    return built


data = build(60, 0.5)
for size in (15, 30, 60, 110, 20):
    build(size, 0.08)
time.sleep(1)
