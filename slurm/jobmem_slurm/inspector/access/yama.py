"""What the kernel's Yama setting allows. The supervisor imports this, so it stays tiny.

At 0 the owner may open a process's memory. At 1 only an ancestor may, but the check is made at the open, so
the supervisor opens it for the inspector. Tasks of `srun` are no descendants of ours, and hand over their
own. At 2 or 3 the site has forbidden such reading, and we leave it at that.
"""

import os
from collections.abc import Mapping

from jobmem_exporter.sources.files import read_all

ANCESTORS_ONLY = 1
_HOOK_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "hook")


def ptrace_scope(root: str = "/proc") -> int:
    return int(read_all(f"{root}/sys/kernel/yama/ptrace_scope") or 0)


def hook_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """What a Slurm job's environment needs for its tasks to run the hook."""
    if ptrace_scope() != ANCESTORS_ONLY:
        return {}
    theirs = environment.get("PYTHONPATH")
    entries = [entry for entry in theirs.split(os.pathsep) if entry != _HOOK_FOLDER] if theirs else []
    return {"PYTHONPATH": os.pathsep.join([_HOOK_FOLDER, *entries])}
