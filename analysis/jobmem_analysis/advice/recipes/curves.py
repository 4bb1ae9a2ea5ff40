"""Recipes that need only the curves, and those for a job that ran short with no growth to blame."""

from jobmem_analysis.advice.recipes.situation import IN_A_WORKER, Recipe, Situation

_COUNTS, _KEPT, _SHARED = "files-threads-and-processes", "kept-results", "cache-and-shared-memory"
_QUEUES, _WORKERS, _TOO_SMALL = "deep-prefetch-queues", "persistent-workers", "request-too-small"
_IN_WORKERS = "find what each worker keeps from task to task; until then, "


def _is_short(e: Situation) -> bool:
    return (e.node.out_of_memory or e.task.ending == "oom-kill") and e.node.verdict != "leak"


def _comes_with_threads(e: Situation) -> bool:
    """Whether piled-up threads explain this growth: each brings a stack, and a record in the kernel."""
    piling_up = any(each.resource == "threads" and each.verdict == "leak" for each in e.node.findings)
    return piling_up and e.resource in ("threads", "kernel", "anon")


def _shape_is(e: Situation, shape: str) -> bool:
    return e.finding is not None and e.finding.growth.shape == shape


SHORTAGES = (
    Recipe(
        "thrashing",
        "thrashing",
        lambda e: e.node.thrashing,
        "add the size of the files that it keeps reading, such as a model's weights or an index, to its"
        " request; a run that has room for them gives the exact figure",
    ),
    Recipe(
        "fewer-workers",
        "too-many-workers",
        lambda e: e.node.excess_workers and e.node.verdict != "leak",
        "use fewer workers: {e.node.excess_workers.cores}, one for each core that the job may use,"
        " in place of {e.node.excess_workers.workers}",
    ),
    Recipe(
        "one-call",
        _TOO_SMALL,
        lambda e: _is_short(e) and e.mechanism == "one-call",
        "the request is too small for the call{e.at_call}: ask for more, or give it less data at a time",
    ),
    Recipe(
        "large-call",
        _TOO_SMALL,
        lambda e: e.mechanism == "one-call" and (e.at_risk or e.task.ending == "failed"),
        "to need less, give the call{e.at_call} less data at a time",
    ),
    Recipe(
        "spike",
        _TOO_SMALL,
        lambda e: _is_short(e) and e.mechanism == "spike",
        "the request is too small for the step{e.at_call}: ask for more, or work in parts or in place",
    ),
    Recipe(
        "too-small-or-leaking",
        _TOO_SMALL,
        lambda e: _is_short(e) and e.mechanism != "jvm-heap" and e.node.verdict == "inconclusive",
        "run it once with much more memory: if it then levels off the request was too small, and if not, it"
        " leaks",
    ),
    Recipe(
        "request-too-small",
        _TOO_SMALL,
        lambda e: _is_short(e) and e.mechanism != "jvm-heap",
        "the request is too small: ask for more, or hold less at once, with a smaller batch or data"
        " read in parts",
    ),
)

RECIPES = (
    Recipe(
        "copy-on-write",
        "copy-on-write",
        lambda e: e.group and e.group.copy_on_write and e.language == "python",
        "keep the data that workers read in numpy arrays, not in Python objects",
    ),
    Recipe(
        "copying-forks",
        "copy-on-write",
        lambda e: e.group and e.group.copy_on_write,
        "each worker copies the parent's pages that it writes to: use fewer workers, or start them before"
        " the data is loaded and give each only its part",
    ),
    Recipe(
        "prefetch",
        _QUEUES,
        lambda e: not e.leaks and e.worker_kind == "dataloader",
        "to need less, lower the DataLoader's prefetch_factor or num_workers",
        only_if_at_risk=True,
    ),
    Recipe(
        "full-workers",
        _QUEUES,
        lambda e: not e.leaks and e.in_workers,
        "to need less, use fewer workers, or make their queue shallower",
        only_if_at_risk=True,
    ),
    Recipe(
        "plateau",
        _QUEUES,
        lambda e: not e.leaks,
        "to need less, hold less of what was loaded or buffered at once",
        only_if_at_risk=True,
    ),
    Recipe(
        "children",
        _COUNTS,
        lambda e: e.multiplies,
        "end and wait for each child process{e.at_start} once its work is done, or start them once and"
        " reuse them",
    ),
    Recipe(
        "threads",
        _COUNTS,
        _comes_with_threads,
        "let each thread{e.at_start} end once its work is done, or make one thread pool and reuse it",
    ),
    Recipe(
        "descriptors",
        _COUNTS,
        lambda e: e.resource == "files",
        "close each file or socket after its last use; `ulimit -n` is the limit",
    ),
    Recipe(
        "kernel",
        _COUNTS,
        lambda e: e.resource == "kernel",
        "look for sockets, pipes, mappings or locked files that pile up",
    ),
    Recipe(
        "gpu",
        "gpu-memory",
        lambda e: e.resource == "gpu" and e.uses("torch"),
        "look for tensors kept from step to step; store `loss.item()` or a CPU copy",
    ),
    Recipe(
        "gpu-buffers",
        "gpu-memory",
        lambda e: e.resource == "gpu",
        "look for tensors or buffers that each step leaves on the GPU; free them, or keep a CPU copy",
    ),
    Recipe(
        "shared-segments",
        _SHARED,
        lambda e: e.resource == "shmem" and e.group,
        "close and unlink each shared segment after its last use",
    ),
    Recipe(
        "shared-files",
        _SHARED,
        lambda e: e.resource == "shmem",
        "delete each file in /dev/shm after its last use, or write it to a disk; closing one frees nothing",
    ),
    Recipe(
        "dataloader-workers",
        _WORKERS,
        lambda e: e.worker_kind == "dataloader",
        "look for what the dataset or its transforms keep from each sample; a worker keeps it until the"
        " epoch ends, or for good if it is persistent",
    ),
    Recipe(
        "pool-workers",
        _WORKERS,
        lambda e: e.worker_kind == "pool",
        _IN_WORKERS + "replace them with Pool(maxtasksperchild=10)",
    ),
    Recipe(
        "executor-workers",
        _WORKERS,
        lambda e: e.worker_kind == "executor",
        _IN_WORKERS + "start a new ProcessPoolExecutor for each slice of the work",
    ),
    Recipe("workers", _WORKERS, lambda e: e.in_workers, _IN_WORKERS + "replace the workers now and then"),
    Recipe(
        "some-garbage",
        "reference-cycles",
        lambda e: e.saw_garbage and e.resource in ("anon", "memory"),
        "some of the new memory was garbage in cycles, so call gc.collect() at the end of each step, or of"
        " every few if they are quick. Failing that, " + IN_A_WORKER,
    ),
    Recipe(
        "unplaced-from-a-library",
        "inside-a-library",
        lambda e: e.language == "python" and e.at_making and e.making_package,
        "what keeps the objects made{e.at_making} was not found. If your code keeps none, try the latest"
        " release of {e.maker}. Until then, " + IN_A_WORKER,
        only_if_at_risk=True,
    ),
    Recipe(
        "unplaced-in-python",
        "inside-a-library",
        lambda e: (
            e.language == "python"
            and e.resource in ("anon", "memory")
            and e.finding
            and e.finding.explanation
        ),
        "what keeps the memory was not found. To stop the growth wherever it is, " + IN_A_WORKER,
        only_if_at_risk=True,
    ),
    Recipe(
        "recurring-phase",
        _KEPT,
        lambda e: _shape_is(e, "stepwise"),
        "look for what a recurring phase adds and never lets go",
        only_if_at_risk=True,
    ),
    Recipe(
        "late-onset",
        _KEPT,
        lambda e: e.finding and not e.finding.growth.from_start,
        "look at what the job began to do when the growth began, and at what that keeps",
        only_if_at_risk=True,
    ),
    Recipe(
        "every-step",
        _KEPT,
        lambda e: True,
        "look for what the job keeps from every step, such as results or a cache",
        only_if_at_risk=True,
    ),
)
