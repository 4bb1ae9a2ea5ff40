"""A DataLoader's workers fill a cache (`lru`), or copy their parent's list as they read it (`cow`)."""

import functools
import itertools
import sys
import time

import torch

COPYING, ROWS = sys.argv[1] == "cow", 900_000


@functools.lru_cache(maxsize=None)  # noqa: UP033
def load(index):
    return torch.ones(8192)


class Images(torch.utils.data.Dataset):
    def __init__(self):
        self.items = [{"file": f"train/{row:012}.jpg"} for row in range(ROWS * COPYING)]

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return len(self.items[index]["file"]) if COPYING else load(index)


loader = torch.utils.data.DataLoader(Images(), 64 if COPYING else 16, shuffle=True, num_workers=2)
for _ in itertools.islice(loader, 800):
    time.sleep(0.05)
