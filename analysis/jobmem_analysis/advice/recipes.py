"""What to try, given the evidence of a finding. Each piece names its section of docs/diagnoses.md."""

from typing import NamedTuple

from jobmem_analysis.model.diagnosis import Finding, Resource


class Advice(NamedTuple):
    guide: str | None
    text: str


_COUNTS, _KEPT = "files-threads-and-processes", "kept-results"
_SHARED, _QUEUES = "cache-and-shared-memory", "deep-prefetch-queues"

_BY_RESOURCE: dict[Resource, Advice] = {
    "files": Advice(_COUNTS, "close files, sockets and shared tensors after use; `ulimit -n` is the limit"),
    "threads": Advice(_COUNTS, "make one thread pool and reuse it, or shut each one down"),
    "processes": Advice(_COUNTS, "close and join each pool or loader, or make one and reuse it"),
    "kernel": Advice(_COUNTS, "look for sockets, pipes or mappings that pile up"),
    "gpu": Advice("gpu-memory", "look for tensors kept from step to step; store `loss.item()` or a CPU copy"),
}
_HELD_SEGMENTS = Advice(
    _SHARED, "drop shared segments after use; a view of a DataLoader batch pins all of it"
)
_LEFT_FILES = Advice(_SHARED, "delete the files that the job leaves in /dev/shm; closing one frees nothing")
_COPYING = Advice("copy-on-write", "keep the data that workers read in numpy arrays, not in Python objects")
_WORKER_STATE = Advice(
    "persistent-workers",
    "find what each worker keeps; until then, restart them (persistent_workers=False, maxtasksperchild)",
)
_COPIED_HISTORY = Advice(_KEPT, "look for a history that is copied whole each time it gains an entry")
_RECURRING_PHASE = Advice(_KEPT, "look for results that a recurring phase adds and never clears")
_LATE_ONSET = Advice(_KEPT, "look at what the job began to do when the growth began, and at what that keeps")
_EVERY_STEP = Advice(_KEPT, "look for a list, cache or running total that keeps something from every step")
_DEEP_QUEUE = Advice(_QUEUES, "to need less, make the queue shallower or use fewer workers")
_FULL_BUFFER = Advice(_QUEUES, "to need less, shrink the buffer, cache or queue that filled")


def advise(finding: Finding) -> Advice:
    top = finding.groups[0] if finding.groups else None
    in_workers = top is not None and top.role == "worker"
    if top and top.copy_on_write:
        return _COPYING
    if finding.verdict != "leak":
        return _DEEP_QUEUE if in_workers else _FULL_BUFFER
    if finding.resource in _BY_RESOURCE:
        return _BY_RESOURCE[finding.resource]
    if top and top.multiplying:
        return _BY_RESOURCE["processes"]
    if finding.resource == "shmem":
        return _HELD_SEGMENTS if top else _LEFT_FILES
    if in_workers:
        return _WORKER_STATE
    if finding.growth.shape == "accelerating":
        return _COPIED_HISTORY
    if finding.growth.shape == "stepwise":
        return _RECURRING_PHASE
    return _EVERY_STEP if finding.growth.from_start else _LATE_ONSET
