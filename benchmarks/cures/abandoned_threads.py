"""Each task starts a thread that waits for ever."""

import sys
import threading
import time

CURED = "cured" in sys.argv
total = 0
for task in range(200):
    done = threading.Event()
    threading.Thread(target=done.wait, daemon=True).start()
    total += task
    time.sleep(0.1)
    if CURED:
        done.set()
print(total)
