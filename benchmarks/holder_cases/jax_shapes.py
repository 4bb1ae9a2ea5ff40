"""Each batch has a new shape, so JAX compiles the step again and keeps the program."""

import time

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def step(weights, batch):
    return weights - jax.grad(lambda each: jnp.sin(batch @ each).std())(weights) / 100


weights, rows, end = jnp.eye(32), 8, time.monotonic() + 55
while time.monotonic() < end:
    rows += 1
    weights = step(weights, np.ones((rows, 32), np.float32))
    time.sleep(0.1)
