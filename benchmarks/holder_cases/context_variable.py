"""Only a context variable leads to the list."""

import os
import time
from contextvars import ContextVar

seen = ContextVar("seen")
seen.set([])
for _ in range(250):
    seen.get().append(os.urandom(1 << 20))
    time.sleep(0.1)
