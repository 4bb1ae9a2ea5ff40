"""The main loop of each job: a fixed amount of work, with pauses so that several can run side by side."""

import sys
import time


def steps(pause):
    for step in range(round(float(sys.argv[1]) / pause)):
        yield step
        time.sleep(pause)
