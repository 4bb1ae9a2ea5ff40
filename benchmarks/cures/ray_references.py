"""The driver keeps every reference."""

import sys
import time

import numpy as np
import ray

CURED = "cured" in sys.argv


@ray.remote
def simulate(step):
    return np.full(400_000, float(step))


ray.init(num_cpus=1, include_dashboard=False, object_store_memory=1 << 30, _node_ip_address="127.0.0.1")
references, total = [], 0.0
for step in range(120):
    reference = simulate.remote(step)
    total += ray.get(reference).mean()
    if not CURED:
        references.append(reference)
    time.sleep(0.2)
print(total)
