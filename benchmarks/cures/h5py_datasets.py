"""Open datasets are kept, each with its chunk cache."""

import sys
import tempfile
import time

import h5py
import numpy as np

CURED = "cured" in sys.argv
with tempfile.TemporaryDirectory() as folder:
    kept = []
    for step in range(200):
        with h5py.File(f"{folder}/{step}.h5", "w") as file:
            file.create_dataset("x", data=np.full(120_000, step), chunks=True, compression="lzf")
        if CURED:
            with h5py.File(f"{folder}/{step}.h5") as file:
                file["x"][:].max()
                kept.append(file["x"][:1])
        else:
            dataset = h5py.File(f"{folder}/{step}.h5")["x"]
            dataset[:].max()
            kept.append(dataset)
        time.sleep(0.09)
    print(sum(each[0] for each in kept))
