"""Each task adds a handler to the logger."""

import logging
import sys
import tempfile
import time

CURED = "cured" in sys.argv
logger, total = logging.getLogger("tasks"), 0
with tempfile.TemporaryDirectory() as folder:
    for task in range(400):
        handler = logging.FileHandler(f"{folder}/{task}.log")
        logger.addHandler(handler)
        total += task
        if CURED:
            logger.removeHandler(handler)
            handler.close()
        time.sleep(0.05)
print(total)
