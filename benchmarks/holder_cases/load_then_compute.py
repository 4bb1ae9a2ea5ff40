"""Loads for 30 s, then computes for the given seconds."""

import sys
import time

import numpy as np

parts = []
for _ in range(120):
    parts.append(np.ones(400_000))
    time.sleep(0.25)
for _ in range(int(sys.argv[1])):
    print(sum(part.max() for part in parts))
    time.sleep(1)
