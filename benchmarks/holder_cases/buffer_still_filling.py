"""Ends when its replay buffer is a third full."""

import os
import time
from collections import deque

replay = deque(maxlen=900)
while len(replay) < 300:
    replay.append(os.urandom(1 << 20))
    time.sleep(0.1)
