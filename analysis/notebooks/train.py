"""The job in the notebooks' recordings: four loader workers, each with a cache of decoded samples."""

import argparse
import collections
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import jobmem

WORKERS, STEPS = 4, 50
cache = collections.OrderedDict()


def load(index, cache_size):
    cache[index] = np.full((256, 256), index, np.float32)  # LEAK, unless the cache has a size
    if cache_size is not None and len(cache) > cache_size:
        cache.popitem(last=False)
    time.sleep(0.1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--cache-size", type=int, help="samples for each worker; unbounded by default")
    args = parser.parse_args()

    weights = np.ones((4096, 4096), np.float32)
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("fork")) as pool:
        for epoch in range(1, args.epochs + 1):
            jobmem.mark(f"epoch {epoch}")
            samples = range(epoch * WORKERS * STEPS, (epoch + 1) * WORKERS * STEPS)
            list(pool.map(load, samples, [args.cache_size] * len(samples), chunksize=STEPS))
            validation = weights[:2048] + epoch
            time.sleep(1)
            del validation


if __name__ == "__main__":
    main()
