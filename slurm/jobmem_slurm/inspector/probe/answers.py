"""Writes each answer straight to disk, so that a kill loses none."""

from __future__ import annotations

import os
from _json import encode_basestring_ascii

from . import MOST_FILE_BYTES, log_suffix


class Answers:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._paths: dict[int, str] = {}
        self._written_bytes = 0

    def write(self, token: int, ask: int, answer: dict[str, object]) -> None:
        line = (_as_json({"kind": "look", "token": token, "ask": ask, **answer}) + "\n").encode()
        self._written_bytes += len(line)
        if self._written_bytes > MOST_FILE_BYTES:
            return
        try:
            if token not in self._paths:
                self._paths[token] = self._path(token, ask)
            # Opened each time: a job may close descriptors that it does not know, and reuse their numbers.
            file = os.open(self._paths[token], os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                os.write(file, line)
            finally:
                os.close(file)
        except OSError:
            pass  # The report says that the process was asked and did not answer.

    def _path(self, token: int, first_ask: int) -> str:
        """Each ask goes to one process, so its number makes the file this process's own."""
        suffix = log_suffix(token)
        for name in os.listdir(self._folder):
            if name.endswith(suffix):
                return os.path.join(self._folder, f"{name.removesuffix('.jsonl')}-{first_ask}.jsonl")
        raise FileNotFoundError(suffix)


def _as_json(value: object) -> str:
    if isinstance(value, str):
        return encode_basestring_ascii(value)
    if isinstance(value, dict):
        return "{" + ",".join(f"{_as_json(key)}:{_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(_as_json, value)) + "]"
    if isinstance(value, float):
        return str(round(value))
    return "null" if value is None else str(value).lower()
