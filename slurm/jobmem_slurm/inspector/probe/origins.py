"""Whose code a file is, and what to call it in a report."""

from __future__ import annotations

import os
import sys
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

USER, LIBRARY, STANDARD = "user", "library", "standard"
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep

# Goes round a lazy module's `__getattribute__`, which would load it.
globals_of = vars(ModuleType)["__dict__"].__get__


def origin_of_file(path: object) -> str:
    if type(path) is not str:
        return STANDARD
    if "/site-packages/" in path or "/dist-packages/" in path:
        return LIBRARY
    return STANDARD if path.startswith((_STANDARD_FOLDER, "<frozen ")) else USER


def origin_of_module(name: str) -> str:
    if name == "__main__":
        return USER
    names = loaded(name) or loaded(name.partition(".")[0])
    return LIBRARY if names is None else origin_of_file(names.get("__file__"))


def loaded(name: str) -> dict[str, Any] | None:
    """A module's globals, if the job has imported it."""
    module = sys.modules.get(name)
    return globals_of(module) if issubclass(type(module), ModuleType) else None


def short_path(path: str) -> str:
    """From the nearest entry of `sys.path`, so that a shared report does not show the user's folders."""
    folders = [entry for entry in sys.path if type(entry) is str and entry and path.startswith(entry + "/")]
    return path[len(max(folders, key=len)) + 1 :] if folders else path.rpartition("/")[2]
