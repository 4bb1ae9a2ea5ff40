"""Parses many different cron expressions."""

import random
from datetime import datetime

from croniter import croniter
from pacing import steps

for _step in steps(0.05):
    for _ in range(60):
        minutes = f"{random.randrange(20)}-{random.randrange(40, 59)}"
        expression = (
            f"{minutes} {random.randrange(8)}-{random.randrange(12, 23)} {random.randrange(1, 28)} * *"
        )
        croniter(expression, datetime(2024, 1, 1))  # LEAK
