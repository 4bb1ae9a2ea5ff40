"""Each batch has a new length."""

import sys
import time

import jax
import numpy as np

CURED = "cured" in sys.argv


@jax.jit
def score(batch):
    return jax.numpy.cumsum(jax.numpy.sort(batch * batch)).max()


total = 0
for length in range(8, 98):
    batch = np.arange(length, dtype=np.int32)
    total += int(score(np.pad(batch, (0, 128 - length)) if CURED else batch))
    time.sleep(0.2)
print(total)
