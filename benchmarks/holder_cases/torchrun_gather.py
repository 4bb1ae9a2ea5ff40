"""Rank 0 keeps what it gathers from both ranks."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
history = []
for _ in range(700):
    outputs = [torch.empty(64, 1024) for _ in range(dist.get_world_size())]
    dist.all_gather(outputs, torch.rand(64, 1024))
    if dist.get_rank() == 0:
        history.append(torch.stack(outputs))
    time.sleep(0.05)
dist.destroy_process_group()
