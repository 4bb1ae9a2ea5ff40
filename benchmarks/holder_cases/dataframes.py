"""Keeps DataFrames whose memory comes from Arrow's allocator."""

import io
import time

import numpy as np
import pandas as pd

stored = pd.DataFrame(np.random.default_rng(0).random((50_000, 6))).rename(columns=str).to_parquet()
frames = []
for _ in range(100):
    frames.append(pd.read_parquet(io.BytesIO(stored)))
    time.sleep(0.25)
