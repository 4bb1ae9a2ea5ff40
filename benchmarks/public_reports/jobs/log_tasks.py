"""Gives each task a log file of its own, and closes it."""

import os

import structlog
from pacing import steps

for step in steps(0.05):
    for _ in range(150):
        with open(os.devnull, "ab") as file:
            structlog.BytesLogger(file).msg(b"task %d is done" % step)  # LEAK
