"""The rest of the allocation: Slurm's controller, the other nodes and the other ranks."""
