"""Recipes for growth that a known library causes, with the cure that the library itself offers."""

from jobmem_analysis.advice.recipes.situation import IN_A_WORKER, Recipe, Situation

_LIGHTNING = ("lightning", "pytorch_lightning")
_DASK = ("distributed", "dask")
_TRAINER_LOGITS = r"all_(preds|logits)|nested_concat|pad_and_concatenate|EvalLoopContainer|_loop\(\)"
_POOL_BACKLOG = r"\._(items|unsorted|taskqueue|inqueue)\b|[pP]ool\w*\._cache\b"
_EXECUTOR_BACKLOG = r"\._(work_queue|pending_work_items)\b"


def _keeps_futures(e: Situation) -> bool:
    return (
        e.is_users
        and e.holder is not None
        and (e.holder.evidence == "remote" or e.items_are("Future|ObjectRef"))
    )


def _no_other_holder(e: Situation) -> bool:
    """Whether no object is named that would make a library's presence on the stack a coincidence."""
    return e.holder is None or (not e.is_users and e.history.package is None)


RECIPES = (
    Recipe(
        "compiled-anew",
        "recompilation",
        lambda e: e.mechanism == "recompilation" and len(e.explanation.sites) > 1,
        "make the compiled function{e.at_compilation} once, at the top of its module, and pass what varies as"
        " arguments: each new one leaves memory behind. If they must differ, " + IN_A_WORKER,
    ),
    Recipe(
        "compiled-again",
        "recompilation",
        lambda e: e.mechanism == "recompilation",
        "give the call{e.at_start} the same function each time, and inputs of a few fixed shapes and"
        " types (pad"
        " them, and pass changing numbers as arrays): each new one leaves memory behind",
    ),
    Recipe(
        "tensorflow-graph",
        "recompilation",
        lambda e: (
            not e.holder and any(each.name.startswith("tensorflow::Node") for each in e.contents.classes)
        ),
        "TensorFlow's graphs keep gaining operations, so make each model, loss, optimizer and tf.function"
        " once, outside the loop, and only feed it new data. Where a library makes them, try that library's"
        " latest release, or " + IN_A_WORKER,
    ),
    Recipe(
        "torch-hooks",
        "inside-a-library",
        lambda e: e.held_by("torch") and e.path_has(r"_hooks$"),
        "keep the handle that the call{e.at_fill} returns, and call handle.remove() once the hook has served:"
        " every hook stays, and goes on running",
    ),
    Recipe(
        "exit-handlers",
        "inside-a-library",
        lambda e: e.history.path == "atexit.callbacks" and e.at_fill,
        "when you are done with what the call{e.at_fill} registers, run that function yourself and pass it to"
        " atexit.unregister: until the exit, each keeps its object and its arguments",
    ),
    Recipe(
        "librarys-exit-handlers",
        "inside-a-library",
        lambda e: e.history.path == "atexit.callbacks",
        "each object that is registered with atexit stays until the exit: make it once and reuse it, or try"
        " the latest release of the library that makes it. Failing that, " + IN_A_WORKER,
    ),
    Recipe(
        "finalizers",
        "inside-a-library",
        lambda e: e.history.path == "weakref.finalize._registry",
        "give weakref.finalize{e.at_fill} a plain function, and arguments that do not lead to the object: a"
        " bound method or a closure over it keeps it alive",
    ),
    Recipe(
        "parsed-elements",
        "inside-a-library",
        lambda e: e.history.type == "Element" and e.history.origin == "standard",
        'the parser keeps every element under its root: ask for "start" events too, take the root from'
        " the first,"
        ' and call root.clear() after you have used each record at its "end" event',
    ),
    Recipe(
        "ray-references",
        "dask-and-ray",
        lambda e: (_keeps_futures(e) and e.items_are("ObjectRef")) or e.held_by("ray"),
        "ray.get each result when it is ready, keep what you need of it, and let its ObjectRef go: Ray keeps"
        " an object for as long as any reference to it exists",
    ),
    Recipe(
        "dask-futures",
        "dask-and-ray",
        lambda e: (
            _keeps_futures(e)
            and (e.history.item_package in _DASK or (e.holder and e.holder.evidence == "remote"))
        ),
        "take what you need from each future in {e.name} as it completes (as_completed), then let the future"
        " go: the workers keep a result for as long as its future exists",
    ),
    Recipe(
        "dask-results",
        "dask-and-ray",
        lambda e: e.held_by(*_DASK, "zict"),
        "look in the client for futures or persisted collections that are kept after their last use: the"
        " workers keep those results. Leave the workers' own store alone",
    ),
    Recipe(
        "pool-backlog",
        "pools-and-executors",
        lambda e: (e.history.origin == "standard" and e.path_has(_POOL_BACKLOG)) or e.swelled(_POOL_BACKLOG),
        "give the pool its input in slices, and read each slice's results before the next: imap and"
        " apply_async keep all that has not been read yet",
    ),
    Recipe(
        "read-futures",
        "pools-and-executors",
        lambda e: e.keeps_read_futures,
        "each future in {e.container} keeps its result after it is read: unless you need all the results at"
        " once, take each future out of {e.container} as it completes",
    ),
    Recipe(
        "asyncio-tasks",
        "pools-and-executors",
        lambda e: (
            e.leaks
            and not (e.history.item_package or e.history.outer_type)
            and (e.items_are("Task") or e.path_has(r"\._waiters$"))
        ),
        "tasks pile up in {e.name}, and each keeps its variables or its result: give their waits a"
        " timeout, and await some before starting more",
    ),
    Recipe(
        "executor-backlog",
        "pools-and-executors",
        lambda e: (
            e.items_are("Future|_WorkItem|ApplyResult")
            or (not e.is_users and e.path_has(_EXECUTOR_BACKLOG))
            or e.swelled(_EXECUTOR_BACKLOG)
        ),
        "submit the work in slices, and read each slice's results before the next: a waiting task keeps its"
        " arguments, and a future keeps its result",
    ),
    Recipe(
        "dataloader-batches",
        "cache-and-shared-memory",
        lambda e: (
            e.leaks
            and e.resource in ("shmem", "files")
            and not e.holder
            and not e.in_workers
            and e.has_dataloader
        ),
        "look for batches from the DataLoader, or slices of them, that are kept, and keep a .clone() instead:"
        " each has shared memory and a descriptor of its own",
    ),
    Recipe(
        "trainer-logits",
        "hugging-face-trainer",
        lambda e: (
            (e.held_by("transformers") or _no_other_holder(e))
            and (e.grew_in("transformers", "(evaluation|prediction)_loop") or e.path_has(_TRAINER_LOGITS))
        ),
        "pass Trainer a preprocess_logits_for_metrics that keeps only what compute_metrics needs, such as"
        " `lambda logits, labels: logits.argmax(-1)`: the evaluation{e.at_call} keeps every batch's logits",
    ),
    Recipe(
        "lightning-predictions",
        "lightning",
        lambda e: e.held_by(*_LIGHTNING) and e.path_has("predictions"),
        "write each batch with a BasePredictionWriter, and call predict with return_predictions=False",
    ),
    Recipe(
        "lightning-outputs",
        "lightning",
        lambda e: e.is_users and e.leaks and e.path_has(r"\.\w*outputs$") and e.uses(*_LIGHTNING),
        "Lightning never empties {e.name}: if each epoch needs only its own, end the on_*_epoch_end hook"
        " that reads it with .clear()",
    ),
    Recipe(
        "matplotlib-artists",
        "matplotlib",
        lambda e: e.held_by("matplotlib") and not e.history.release and e.path_has(r"^[^*]*\._children$"),
        "call plt.clf(), or clear() on the axes, once each picture is saved: axes keep all that is"
        " drawn on them",
    ),
    Recipe(
        "matplotlib-figures",
        "matplotlib",
        lambda e: (
            (e.held_by("matplotlib") and (e.path_has("figs") or not e.history.release))
            or e.items_are("FigureManager.*")
            or (_no_other_holder(e) and e.leaks and e.grew_in("matplotlib"))
        ),
        "call plt.close(fig) once each figure is saved: pyplot keeps every figure until then",
    ),
    Recipe(
        "jax-recompilation",
        "jax",
        lambda e: (
            e.held_by("jax", "jaxlib")
            or (_no_other_holder(e) and e.grew_in("jax", r"\w*compile\w*|cache_miss|_python_pjit_helper"))
        ),
        "JAX compiles again for each new shape or function{e.at_call}, and keeps every program: pad inputs"
        " to a few fixed shapes, and call jax.jit once, outside the loop",
    ),
    Recipe(
        "logging-handlers",
        "logging",
        lambda e: (
            e.items_are(r"\w*Handler") and (e.path_has(r"handlers|_handlerList") or e.held_by("logging"))
        ),
        "add each logging handler once, or call logger.removeHandler(handler) and handler.close() when its"
        " work is done",
    ),
    Recipe(
        "named-loggers",
        "logging",
        lambda e: e.items_are("Logger") and e.path_has(r"loggerDict$"),
        "logging keeps the logger of every name for good: do not call getLogger or getChild with a new name"
        " for each item, but use one logger, and put the name in the message or in a LoggerAdapter",
    ),
    Recipe(
        "h5py-files",
        "h5py",
        lambda e: e.history.item_package == "h5py" or e.held_by("h5py"),
        "read what you need inside `with h5py.File(...)`, and keep the values or the file's name in place"
        " of h5py's objects: each open dataset keeps its own cache",
    ),
    Recipe(
        "pandas-concatenation",
        "pandas",
        lambda e: (
            (e.is_users and e.history.type in ("DataFrame", "Series"))
            or (_no_other_holder(e) and e.grew_in("pandas", "concat"))
        ),
        "reduce each piece as it comes, or append it to a file: pd.concat in a loop keeps every row, and"
        " copies them all at each step",
        only_if_at_risk=True,
    ),
)
