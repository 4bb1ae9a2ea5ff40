"""Each clip's decoder ends when the clip is freed, and a reference cycle puts that off."""

import subprocess
import sys
import time

DECODER = "frames = b'x' * (15 << 20); input()"


class Clip:
    def __init__(self):
        self.decoder = subprocess.Popen([sys.executable, "-Sc", DECODER], stdin=subprocess.PIPE)
        self.itself = self

    def __del__(self):
        self.decoder.communicate(b"\n")


for _ in range(33):
    Clip()
    time.sleep(0.9)
