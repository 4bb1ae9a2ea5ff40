"""A dataset caches every sample in each worker."""

import functools
import sys
import time

import numpy as np
import torch

CURED = "cured" in sys.argv


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 2400

    def __getitem__(self, index):
        return float(load(index).sum())


@functools.lru_cache(maxsize=128 if CURED else None)
def load(index):
    return np.full(25_000, index, np.float32)


total = 0.0
for batch in torch.utils.data.DataLoader(Samples(), batch_size=12, num_workers=2):
    total += batch.sum().item()
    time.sleep(0.1)
print(total)
