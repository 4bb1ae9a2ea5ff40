"""Unpacks LZ4 frames, and skips those that are damaged."""

import contextlib
import os

import lz4.frame
from pacing import steps

frame = lz4.frame.compress(os.urandom(100) * 1500, content_checksum=True)
damaged = frame[:-4] + bytes(4)
for _step in steps(0.08):
    with contextlib.suppress(RuntimeError):
        lz4.frame.decompress(damaged)  # LEAK
