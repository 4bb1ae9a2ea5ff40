"""Leaks in each marked epoch, and ends with a level phase."""

import os
import time


def mark(text):
    with open(os.environ["JOBMEM_MARKS"], "a") as marks:
        print(text, file=marks)


kept = []
for epoch in range(20):
    mark(f"epoch {epoch}")
    for _ in range(4):
        kept.append(os.urandom(2 << 20))
        time.sleep(0.25)
mark("evaluation")
time.sleep(5)
