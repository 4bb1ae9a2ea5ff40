"""The client keeps each future, so the workers must keep each result."""

import time

import numpy as np
from distributed import Client, LocalCluster


def simulate(seed):
    time.sleep(0.15)
    return np.random.default_rng(seed).random(150_000)


if __name__ == "__main__":
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        futures = []
        for seed in range(0, 400, 2):
            pair = client.map(simulate, [seed, seed + 1])
            client.gather(client.map(np.std, pair))
            futures.extend(pair)
