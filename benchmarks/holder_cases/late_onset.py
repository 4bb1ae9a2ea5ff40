"""A slow start, a level stretch, and from 50 s on an array that is joined to each new batch."""

import time

import numpy as np

tables = []
for _ in range(60):
    tables.append(np.ones(1 << 19))
    time.sleep(0.5)
time.sleep(20)
preds = np.empty(0)
for _ in range(70):
    preds = np.concatenate([preds, np.ones(600_000)])
    time.sleep(0.6)
