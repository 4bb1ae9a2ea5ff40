"""What discovery says of a job before it is measured."""

from collections.abc import Hashable
from typing import NamedTuple

from jobmem_exporter.recording.header import Header
from jobmem_exporter.sources.cgroup import Cgroup


class Found(NamedTuple):
    key: Hashable
    """The same from scrape to scrape, and new when the job's ID is used again."""
    name: str
    """The scheduler's raw ID, else the run ID."""
    scheduler: str | None
    pids: list[int]
    uid: int | None = None
    cgroup: Cgroup | None = None
    folders: list[str] | None = None
    """The cgroup's own and those beneath it. None if the job merely runs inside the cgroup."""
    steps: tuple[str, ...] = ()
    tag: Header | None = None
