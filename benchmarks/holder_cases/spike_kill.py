"""Level for 20 s; then one call needs more than the limit."""

import time

import numpy as np

base = np.ones(13_000_000)
time.sleep(20)
points = np.ones(12_000)
np.subtract.outer(points, points)
