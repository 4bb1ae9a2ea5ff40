"""A table is concatenated with each new piece."""

import sys
import time

import numpy as np
import pandas as pd

CURED = "cured" in sys.argv
table = None
for step in range(70):
    piece = pd.DataFrame({"group": np.arange(130_000) % 4, "value": step})
    if CURED:
        piece = piece.groupby("group", as_index=False).sum()
    table = pd.concat([table, piece], ignore_index=True)
    time.sleep(0.28)
print(table.groupby("group")["value"].sum().tolist())
