"""The main loop of each job: it mostly sleeps, so that several can run side by side."""

import sys
import time


def steps(pause):
    end, step = time.monotonic() + float(sys.argv[1]), 0
    while time.monotonic() < end:
        yield step
        step += 1
        time.sleep(pause)
