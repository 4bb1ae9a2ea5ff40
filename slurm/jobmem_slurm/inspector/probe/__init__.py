"""The part of `--explain` that runs inside the job's own Python, 3.9 or later.

It uses the standard library alone and imports nothing once the job has started, as a late import would
change `sys.modules` under the job and run its import hooks. Every Python in the job pays for what is
imported here, so `typing`, `re`, `json` and `dataclasses` are not.
"""

# A thread takes this name once it is listening. Nothing else is ever signalled.
THREAD_NAME = "jobmem-probe"
# Recordings share a quota with checkpoints.
MOST_FILE_BYTES = 1 << 20


def log_suffix(token: int) -> str:
    """How a trigger's own log ends. A probe that is given the token finds the recording's name by it."""
    return f".probe.{token:08x}.jsonl"
