"""Slices of a DataLoader's batches are kept."""

import sys
import time

import torch

CURED = "cured" in sys.argv


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 800

    def __getitem__(self, index):
        return torch.full((65_536,), float(index))


firsts = []
for batch in torch.utils.data.DataLoader(Samples(), batch_size=4, num_workers=1):
    firsts.append(batch[:, 0].clone() if CURED else batch[:, 0])
    time.sleep(0.1)
print(torch.cat(firsts).sum().item())
