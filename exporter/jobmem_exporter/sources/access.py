"""What this process may see of other users' processes, and what each gap costs the exporter."""

import os
import re
from typing import NamedTuple

from jobmem_exporter.sources.files import read_all

_CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH, _CAP_SYS_PTRACE = 1 << 1, 1 << 2, 1 << 19


class Access(NamedTuple):
    list_processes: bool
    """False where /proc is mounted with `hidepid`."""
    inspect_processes: bool

    def gaps(self) -> list[str]:
        if not self.list_processes:
            return [
                "/proc hides other users' processes (hidepid), so their jobs show cgroup totals only, and "
                "their runs without a scheduler do not show. Add this user to the group in the mount's gid=."
            ]
        if not self.inspect_processes:
            return [
                "other users' processes cannot be inspected. Their held and proportional sizes and their "
                "ranks are left out, as are the name, array identity and deadline of jobs not sent "
                "through jobmem. Totals from cgroups are complete; totals without one are estimates. "
                "For all fields, grant CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH."
            ]
        return []


def read_access(root: str = "/proc") -> Access:
    found = re.search(rb"\nCapEff:\s+([0-9a-f]+)", read_all(f"{root}/self/status"))
    capabilities = int(found[1], 16) if found else 0
    inspect = capabilities & _CAP_SYS_PTRACE and capabilities & (_CAP_DAC_OVERRIDE | _CAP_DAC_READ_SEARCH)
    return Access(bool(read_all(os.path.join(root, "1", "stat"))), bool(inspect))
