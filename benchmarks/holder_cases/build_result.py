"""Builds a result of known size, uses it and ends."""

import time

import numpy as np

trees = []
for _ in range(130):
    trees.append(np.ones(400_000))
    time.sleep(0.2)
print(np.mean([tree.mean() for tree in trees]))
