"""Reads running functions' variables, and leaves their frames as it found them."""

from __future__ import annotations

import sys
from types import FrameType

from .bytecode import reads_own_locals
from .origins import USER, origin_of_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

    Variables = list[tuple[tuple[CodeType, str], object]]

_IS_FUNCTION = 0x1  # CO_OPTIMIZED
# Runaway recursion is not searched to its end.
_MOST_FRAMES = 200


def stack_of(thread: int) -> list[FrameType]:
    """Outermost first."""
    stack = []
    frame = sys._current_frames().get(thread)
    while frame is not None:
        stack.append(frame)
        frame = frame.f_back
    return stack[::-1][:_MOST_FRAMES]


def variables_on(stack: list[FrameType], of_users: bool) -> Variables:
    """Of the user's functions or of the others. Outermost first, as those names last longest."""
    found: Variables = []
    traced: list[object] = []
    for frame in reversed(stack):
        wanted = (origin_of_file(frame.f_code.co_filename) == USER) == of_users
        # A trace or profile function has three arguments, and one is the frame that it was called from.
        if wanted or frame.f_code.co_argcount >= 3:
            variables = variables_of(frame, being_traced=frame in traced)
            traced += [value for _, value in variables if type(value) is FrameType]
            found[:0] = variables if wanted else []
    return found


def variables_of(frame: FrameType, being_traced: bool = False) -> Variables:
    code = frame.f_code
    if not code.co_flags & _IS_FUNCTION:
        return []
    names = dict.fromkeys((*code.co_varnames, *code.co_cellvars, *code.co_freevars))
    if sys.hexversion >= 0x030D0000:
        view = frame.f_locals
        return [((code, name), view[name]) for name in names if name in view]
    # Before 3.13, `f_locals` refreshes the very dictionary that `locals()` returns, and the frame keeps it.
    if reads_own_locals(code):
        return []
    copy = frame.f_locals
    variables: Variables = [((code, name), copy[name]) for name in names if name in copy]
    # Emptied, or it would keep these values alive; unless a tracer will copy it back, or `eval` has it.
    if not being_traced and frame.f_trace is None and sys.getrefcount(copy) <= 3:
        for (_, name), _ in variables:
            del copy[name]
    return variables
