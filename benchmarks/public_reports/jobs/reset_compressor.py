"""Changes a compressor's level by initialising it again."""

import zstandard
from pacing import steps

compressor, data = zstandard.ZstdCompressor(), bytes(range(256)) * 100
for step in steps(0.1):
    compressor.__init__(level=1 + step % 3)  # LEAK
    compressor.compress(data)
