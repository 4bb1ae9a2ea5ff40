"""The calls inside training frameworks that are phases of a job to its user."""

# By package, and then by the function's name or its file's.
_PHASES = {
    "transformers": {
        "train": "train",
        "evaluate": "evaluate",
        "predict": "predict",
        "_save_checkpoint": "save checkpoint",
        "from_pretrained": "load model",
    },
    "lightning": {
        "fit": "train",
        "evaluation_loop.py": "evaluate",
        "predict": "predict",
        "save_checkpoint": "save checkpoint",
    },
    "keras": {"fit": "train", "evaluate": "evaluate", "predict": "predict"},
}
_PHASES |= {"pytorch_lightning": _PHASES["lightning"], "tf_keras": _PHASES["keras"]}


def framework_phase(package: str | None, file: str, function: str) -> str | None:
    known = _PHASES.get(package or "")
    return (known.get(function.rpartition(".")[2]) or known.get(file.rpartition("/")[2])) if known else None
