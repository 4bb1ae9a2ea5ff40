"""Draws, saves and closes one large figure after another."""

import io

import matplotlib

matplotlib.use("Agg")

import matplotlib.pyplot as plt
from pacing import steps

for _step in steps(1.0):
    figure, axes = plt.subplots(figsize=(19.2, 10.8))  # LEAK
    axes.plot([1, 2, 3])
    plt.savefig(io.BytesIO(), format="raw")
    plt.close("all")
