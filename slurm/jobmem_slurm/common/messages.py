"""Our own lines in the job's error output."""

import os
from contextlib import suppress

from jobmem_exporter.base.text import printable


def say(text: str) -> None:
    """One write, so that it does not interleave with the job's. A closed stderr is not our failure."""
    with suppress(OSError):
        os.write(2, f"jobmem: {printable(text)}\n".encode())
