"""The client keeps every future."""

import sys
import time

import numpy as np
from distributed import Client

CURED = "cured" in sys.argv

if __name__ == "__main__":
    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        futures, total = [], 0.0
        for step in range(100):
            future = client.submit(np.full, 300_000, float(step))
            total += client.submit(np.mean, future).result()
            if not CURED:
                futures.append(future)
            time.sleep(0.2)
    print(total)
