"""Whose code a file is, and what to call it. Reports get shared, so they show none of the user's folders."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

Origin = Literal["user", "library", "standard"]

_LIBRARY = re.compile(r".*/(?:site|dist)-packages/(?:[^/]+\.egg/)?(.+)")
_STANDARD = re.compile(r".*/lib(?:64)?/python3\.?\d+(?:\.zip)?/(.+)")
# Compilers write Python to temporary files: PyTorch's Inductor, and TensorFlow's AutoGraph.
_GENERATED = re.compile(r".*/(?:torchinductor_[^/]*/|__autograph_generated_file)")
_CELL = re.compile(r"<ipython-input-(\d+)-|.*/ipykernel_\d+/\d+\.py$")
# What Python calls the user's own code when that is in no file. Other such names are of generated code.
_UNNAMED_SCRIPTS = ("<string>", "<stdin>")
_SUFFIXES = (".py", ".pyw", ".pyx", ".ipynb", ".smk", "Snakefile")
CELL = "notebook cell"
cell_numbers: dict[str, int | None] = {}
"""By path, which is particular to one kernel. `cells` fills it."""
scripts: set[str] = set()
"""The scripts that processes were started with. Before Python 3.9 their paths may look like any text."""


class Source(NamedTuple):
    name: str
    origin: Origin
    package: str | None = None
    """For a library's file, its top-level package."""


def source_of(path: str) -> Source:
    """`path` is a code object's `co_filename`, or a module's `__file__`."""
    number = cell_numbers.get(path)
    return Source(f"{CELL} {number}", "user") if number else _by_path(path, path in scripts)


@lru_cache(maxsize=2048)
def _by_path(path: str, is_script: bool) -> Source:
    if found := _LIBRARY.match(path):
        return Source(found[1], "library", re.split(r"[/.]", found[1])[0])
    if found := _STANDARD.match(path):
        return Source(found[1], "standard")
    if found := _CELL.match(path):
        return Source(f"{CELL} {found[1]}" if found[1] else CELL, "user")
    # `compile` takes any text as the name of a file, the job's data too.
    is_label = bool(path) and not (is_script or path.startswith("/") or path.endswith(_SUFFIXES))
    if path.startswith("<") or is_label or _GENERATED.match(path):
        name = path if path.startswith("<frozen ") or path in _UNNAMED_SCRIPTS else "<generated>"
        return Source(name, "user" if path in _UNNAMED_SCRIPTS else "standard")
    return Source(path.rpartition("/")[2], "user")
