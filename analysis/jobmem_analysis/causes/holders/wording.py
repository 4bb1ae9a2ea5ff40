"""The words for a holder, for what to do about it, and for why there is none."""

from jobmem_analysis.causes.holders.records import Place, Probed, Site
from jobmem_exporter.base.text import counted

MEMRAY_ADVICE = (
    "find the call that allocates it: `memray run --native --follow-fork -o leak.bin SCRIPT`, "
    "then `memray flamegraph --leaks leak.bin`"
)
_SHORT_PATH = 30
_OBSTACLES = {
    "not-python": "is not a Python interpreter, and --explain looks only inside Python",
    "isolated": "was started with -I, -E or -S, which keeps the probe out; run it without",
    "path-replaced": (
        "was started with PYTHONPATH replaced or cleared, which keeps the probe out; "
        "add to it instead: PYTHONPATH=yours:$PYTHONPATH"
    ),
    "not-loaded": (
        "did not load the probe, which needs CPython 3.9 or later with the GIL, jobmem's own folder visible "
        "to it, and no other sitecustomize ahead of it on PYTHONPATH"
    ),
    "unreachable": "could not be reached, as it belongs to another user or runs in a sandbox",
}


def description(place: Place) -> str:
    """Such as `a list of ndarrays`."""
    name = "itertools.cycle" if place.type == "cycle" else place.type
    vowel = name[:1].lower() in "aeio" or name in ("ndarray", "lru_cache")
    several = "[*]" in place.path
    whole = _plural(name) if several else f"{'an' if vowel else 'a'} {name}"
    return f"{whole} of {_plural(place.contents)}" if place.contents else whole


def _plural(name: str) -> str:
    return {"str": "strings", "bytes": "bytes objects"}.get(name) or counted(2, name).removeprefix("2 ")


def site_lines(sites: tuple[Site, ...]) -> tuple[str, ...]:
    """Where the code has several lines that could fill it, all are given."""
    verbs = {"cached": "filled by the function"}
    text = ", or ".join(f"{verbs.get(site.verb, site.verb)} at {site.file}:{site.line}" for site in sites)
    return (text,) if text else ()


def container_advice(place: Place, resource: str, in_worker: bool, by_views: bool) -> tuple[str, str]:
    """What to do, and the section of the guide that says more."""
    path, guide = place.path if len(place.path) <= _SHORT_PATH else f"that {place.type}", "kept-results"
    if resource in ("files", "threads", "processes") and not by_views and place.contents != "Tensor":
        verb = {"files": "close each file", "threads": "end each thread"}.get(resource, "close and join each")
        return f"{verb} when it is done with, and drop it from {path}", "files-threads-and-processes"
    if resource in ("shmem", "files"):
        return (
            f"keep copies in {path} (.clone() or .item()), or nothing: each item pins shared memory",
            "cache-and-shared-memory",
        )
    if resource == "gpu":
        return f"move what {path} keeps off the GPU (.item() or .cpu()), or clear it", "gpu-memory"
    if place.type == "lru_cache":
        advice = f"give {path} a maxsize that fits in memory, or call its cache_clear()"
    elif place.type == "cycle":
        advice = "itertools.cycle saves all that it yields: use `while True: yield from source` instead"
    elif by_views:
        advice = f"keep copies in {path} (.copy() or .clone()): each view in it pins a whole array"
    elif (place.contents or "").endswith(("Error", "Exception")):
        advice = f"keep str(error) in {path}: an exception pins every variable in its traceback"
    elif place.type.endswith("Queue") or place.path.endswith((".queue", "._queue", "._buffer")):
        return f"give the queue behind {path} a maxsize, or empty it faster", "deep-prefetch-queues"
    else:
        advice = f"clear {path} once its contents are used, or bound it"
    if in_worker:
        return f"{advice}; until then, restart the workers (persistent_workers=False)", "persistent-workers"
    return advice, guide


def why_unknown(process: Probed, looks: int) -> str:
    who = f"{process.name} (pid {process.pid})"
    if process.obstacle in _OBSTACLES and not process.looks:
        return f"unknown: {who} {_OBSTACLES[process.obstacle]}"
    if process.error:
        return f"unknown: the probe failed in {who} with {process.error}, which is a bug in jobmem"
    if not process.looks and process.asks > 1:
        return f"unknown: {who} did not answer; it cannot write to the run's folder, or C code kept the GIL"
    return f"unknown: {who} ended too soon, after {counted(looks, 'look')} during the growth; it takes 3"
