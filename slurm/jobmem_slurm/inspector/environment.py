"""What `--explain` adds to a job's environment. The supervisor imports this, so it stays tiny."""

import os
from collections.abc import Mapping

HOOK_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "probe", "hook")


def environment(base: Mapping[str, str], folder: str) -> dict[str, str]:
    """The variables that make every Python in the job load the probe, and answer into `folder`."""
    theirs = base.get("PYTHONPATH")
    entries = [entry for entry in theirs.split(os.pathsep) if entry != HOOK_FOLDER] if theirs else []
    return {
        "PYTHONPATH": os.pathsep.join([HOOK_FOLDER, *entries]),
        "JOBMEM_PROBE_FOLDER": os.path.abspath(folder),
    }
