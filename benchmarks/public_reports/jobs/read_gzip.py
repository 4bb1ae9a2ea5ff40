"""Reads one compressed file after another with python-isal."""

import gzip
import io

from isal import igzip
from pacing import steps

packed = gzip.compress(b"chr1\t12345\tA\tG\n" * 150_000)
for _step in steps(0.5):
    with igzip.open(io.BytesIO(packed)) as file:
        lines = file.read().count(b"\n")  # LEAK
