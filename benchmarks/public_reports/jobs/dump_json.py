"""Serialises records with ujson."""

import ujson
from pacing import steps

for step in steps(0.05):
    for row in range(60):
        record = {f"field_{column}": f"{step}/{row}/{column}" * 4 for column in range(20)}
        ujson.dumps(record)  # LEAK
