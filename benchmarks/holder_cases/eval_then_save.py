"""An evaluation gathers its outputs and lets them go. Saving then takes the given seconds."""

import sys
import time

import numpy as np


def evaluate():
    logits = []
    for _ in range(150):
        logits.append(np.ones(400_000))
        time.sleep(0.2)


weights = np.ones(13_000_000)
time.sleep(15)
evaluate()
time.sleep(int(sys.argv[1]))
