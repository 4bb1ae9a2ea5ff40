"""Leaks at each step, and ends with a level phase."""

import os
import time

kept = []
for _ in range(80):
    kept.append(os.urandom(2 << 20))
    time.sleep(0.25)
time.sleep(5)
