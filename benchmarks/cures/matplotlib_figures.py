"""Figures are saved and never closed."""

import io
import sys
import time
import zlib

import matplotlib.pyplot as plt

CURED = "cured" in sys.argv
plt.switch_backend("agg")
checksum = 0
for step in range(60):
    figure = plt.figure(figsize=(10, 10))
    figure.text(0.5, 0.5, str(step))
    figure.savefig(image := io.BytesIO(), format="raw")
    checksum = zlib.crc32(image.getbuffer(), checksum)
    if CURED:
        plt.close(figure)
    time.sleep(0.3)
print(checksum)
