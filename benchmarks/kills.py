"""200 kills at random moments, of the job, the supervisor, their group, or the recorder as well."""

import os
import tempfile
from pathlib import Path

from tests.support.kill_drill import INTERVAL_SECONDS, kill_one

KILLS = 200


def main():
    with tempfile.TemporaryDirectory() as runs:
        os.environ["JOBMEM_DIR"] = runs
        lost_rows, unrecorded = zip(*(kill_one(number, Path(runs)) for number in range(KILLS)), strict=True)
    print(f"{KILLS} kills: every recording opened, and {sum(lost_rows)} written rows were lost")
    print(
        f"The longest time from the last row to the kill: {max(unrecorded) / INTERVAL_SECONDS:.2f} intervals"
        " (under 2 means that at most one sample was lost)"
    )


if __name__ == "__main__":
    main()
