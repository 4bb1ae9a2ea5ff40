"""Leaks the given MiB a minute beside a model of 1 GiB."""

import sys
import time

import numpy as np

model, history = np.ones(1 << 27), []
for _ in range(600):
    history.append(np.ones(int(sys.argv[1]) * 218))
    time.sleep(0.1)
