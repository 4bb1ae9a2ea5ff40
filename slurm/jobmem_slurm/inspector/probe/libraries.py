"""Whether a look should go through the libraries, which costs twenty times what the user's code does."""

from __future__ import annotations

import sys
from time import monotonic

# Growth beyond what the user's code holds, before libraries are walked.
_UNEXPLAINED_BYTES = 2 << 20
_FEW_IMPORTS = 10
# So many walks show growth if there is any. If they find less than this share of it, the memory is not
# Python's, and the next try waits until the process is so many times as old.
_WALKS_TO_TELL, _TELLING_SHARE, _AGE_FACTOR = 3, 0.02, 8


class Libraries:
    def __init__(self) -> None:
        self._born = self._resume_at = monotonic()
        self._modules = -_FEW_IMPORTS
        self._least_held_bytes = self._least_found_bytes = 0.0
        self._suspected = False
        self._walks: list[tuple[float, float]] = []

    def are_worth_walking(self, held_bytes: int, users_bytes: float) -> bool:
        """Only once the user's code has failed to explain the growth."""
        if len(sys.modules) > self._modules + _FEW_IMPORTS:  # Imports explain whatever has grown so far.
            self._modules, self._suspected, self._walks = len(sys.modules), False, []
            self._least_held_bytes, self._least_found_bytes = held_bytes, users_bytes
        self._least_held_bytes = min(self._least_held_bytes, held_bytes)
        self._least_found_bytes = min(self._least_found_bytes, users_bytes)
        unexplained = held_bytes - self._least_held_bytes - 2 * (users_bytes - self._least_found_bytes)
        self._suspected = self._suspected or unexplained > _UNEXPLAINED_BYTES
        return self._suspected and monotonic() >= self._resume_at

    def walked(self, held_bytes: int, libraries_bytes: float) -> None:
        self._walks = [*self._walks, (held_bytes, libraries_bytes)][-_WALKS_TO_TELL:]
        first_held, first_found = self._walks[0]
        fruitless = abs(libraries_bytes - first_found) < _TELLING_SHARE * (held_bytes - first_held)
        if len(self._walks) == _WALKS_TO_TELL and fruitless:
            self._resume_at, self._walks = self._born + _AGE_FACTOR * (monotonic() - self._born), []
