"""Labelled lines: coloured and wrapped for a terminal, plain for a log."""

import os
import re
import textwrap
from dataclasses import dataclass
from typing import TextIO

from jobmem_analysis.reports.wording.statements import Statement
from jobmem_exporter.base.text import printable

RED, GREEN, YELLOW, CYAN = "31", "32", "33", "36"
_INDENT = 11
_NARROWEST, _USUAL_WIDTH = 72, 100


@dataclass(frozen=True)
class Layout:
    width: int | None = None
    colour: str | None = None
    unicode: bool = False

    @classmethod
    def of(cls, stream: TextIO | None, colour: str) -> "Layout":
        if stream is None or not stream.isatty() or os.environ.get("TERM") == "dumb":
            return cls()
        width = max(_NARROWEST, os.get_terminal_size(stream.fileno()).columns or _USUAL_WIDTH)
        return cls(width, None if os.environ.get("NO_COLOR") else colour, stream.encoding.lower() == "utf-8")

    def headline(self, verdict: str, rest: str) -> str:
        return f"jobmem: {self._painted(verdict, bold=True)}{printable(rest)}"

    def lines(self, statement: Statement, wrap: bool = True) -> list[str]:
        lines = [printable(line) for line in statement.lines]
        if self.width and wrap:
            wrapper = textwrap.TextWrapper(
                self.width - _INDENT, break_long_words=False, break_on_hyphens=False
            )
            # A command stays on one line, so that it can be pasted.
            glued = (re.sub("`[^`]*`", lambda code: code[0].replace(" ", "\0"), line) for line in lines)
            lines = [part.replace("\0", " ") for line in glued for part in wrapper.wrap(line)] or [""]
        label = self._painted(statement.label.ljust(_INDENT - 2))
        return [f"  {label}{lines[0]}", *(" " * _INDENT + line for line in lines[1:])]

    def _painted(self, text: str, bold: bool = False) -> str:
        return f"\x1b[{'1;' * bold}{self.colour}m{text}\x1b[0m" if self.colour else text
