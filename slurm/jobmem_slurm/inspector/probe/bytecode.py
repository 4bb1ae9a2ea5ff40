"""Finds where a piece of code adds to, assigns or passes on a name, by following its stack symbolically.

A symbol is how the source spells a value: `self.rows["loss"]` is `("self", "rows", "[loss")`, and a
subscript that is not a literal string is `"["`. What `loss.item()` returns is `("(item",)`.
"""

from __future__ import annotations

from dis import HAVE_ARGUMENT, get_instructions, hasjabs, hasjrel, opmap, stack_effect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from dis import Instruction
    from types import CodeType

    Symbol = tuple[str, ...]

VERBS = {
    "append": "appended", "appendleft": "appended", "extend": "extended", "extendleft": "extended",
    "insert": "inserted", "add": "added", "update": "updated", "setdefault": "stored", "put": "put",
    "put_nowait": "put", "write": "written", "heappush": "pushed", "insort": "inserted",
}  # fmt: skip
STORED, ACCUMULATED, ASSIGNED, PASSED, READ = "stored", "accumulated", "assigned", "passed", "read"
_LOADS = ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF")
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")
_CALLS = ("PRECALL",) if "PRECALL" in opmap else ("CALL", "CALL_FUNCTION", "CALL_METHOD")
_NO_RESULT = ("POP_", "JUMP", "STORE_", "DELETE_", "NOP", "RESUME", "EXTENDED_ARG", "KW_NAMES", "NOT_TAKEN")
_NEVER_FALL_THROUGH = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "RETURN_", "RAISE_", "RERAISE")
_BUILDS = {
    "BUILD_TUPLE": "tuple", "BUILD_LIST": "list", "BUILD_MAP": "dict", "BUILD_CONST_KEY_MAP": "dict",
    "BUILD_STRING": "str",
}  # fmt: skip
_JUMPS = frozenset((*hasjrel, *hasjabs))


class Use:
    """`other` is the function that a symbol is passed to, or what goes into it."""

    __slots__ = ("in_loop", "line", "offset", "other", "position", "symbol", "verb")

    def __init__(self, symbol: Symbol, verb: str, line: int, offset: int, other: Symbol, position: int):
        self.symbol, self.verb, self.line, self.offset = symbol, verb, line, offset
        self.other, self.position, self.in_loop = other, position, False


def reads_own_locals(code: CodeType) -> bool:
    """Whether it may call `locals()` or a bare `vars()`."""
    if "locals" in code.co_names:
        return True
    if "vars" not in code.co_names:
        return False
    # A call with no argument, in any version, is one of these instructions with an operand of zero.
    raw, index = code.co_code, code.co_names.index("vars")
    calls = [opmap[name] for name in _CALLS if name in opmap]
    operand = (index * 2 + 1 if "CACHE" in opmap else index) & 0xFF
    load = bytes((opmap["LOAD_GLOBAL"], operand))
    following = [rest.lstrip(b"\0")[:2] for rest in raw.split(load)[1:]]
    return any(bytes((call, 0)) in following for call in calls)


def maker(symbol: Symbol) -> str | None:
    """The name of the function that returned this value."""
    return symbol[0][1:] if len(symbol) == 1 and symbol[0].startswith("(") else None


def scan(code: CodeType, uses: list[Use]) -> Iterator[None]:
    machine = _Machine(uses)
    for count, instruction in enumerate(get_instructions(code)):
        machine.step(instruction)
        if not count % 100:
            yield


class _Machine:
    def __init__(self, uses: list[Use]) -> None:
        self._uses = uses
        self._stack: list[Symbol] = []
        self._at_targets: dict[int, list[Symbol]] = {}
        self._aliases: dict[str, Symbol] = {}
        self._read: list[Symbol] = []
        self._line = self._offset = 0
        self._previous = ""
        self._stored = False

    def step(self, instruction: Instruction) -> None:
        name, value = instruction.opname, instruction.argval
        self._offset = instruction.offset
        line = getattr(instruction, "line_number", instruction.starts_line)
        self._line = line or self._line
        if self._previous.startswith(_NEVER_FALL_THROUGH):
            self._stack = self._at_targets.get(self._offset, [])
        operand = instruction.arg if instruction.opcode >= HAVE_ARGUMENT else None
        if instruction.opcode in _JUMPS:
            self._jump(value, stack_effect(instruction.opcode, operand, jump=True))
        effect = stack_effect(instruction.opcode, operand, jump=False)
        if name == "STORE_FAST_LOAD_FAST":
            self._store((value[0],), self._pop())
            self._load(value[1])
        elif name.startswith(_LOADS):
            names = value if isinstance(value, tuple) else (value,)
            self._stack += [()] * (effect - len(names))
            for each in names:
                self._load(each)
        elif name.startswith(_STORES):
            for each in value if isinstance(value, tuple) else (value,):
                self._store((each,), self._pop())
        elif not self._reaches_inside(name, value, effect) and not self._shuffles(name, operand or 0):
            result = self._result(name, value, operand or 0)
            self._stack = _moved(self._stack, effect)
            if not name.startswith(_NO_RESULT):
                self._stack[-1:] = [result]
            self._stored = self._stored or name == "POP_TOP"
        self._previous = name

    def _result(self, name: str, value: object, operand: int) -> Symbol:
        if name in _CALLS and self._previous != "KW_NAMES":
            return self._call(operand)
        if name == "LOAD_CONST" and type(value) is str:
            return ("[" + value,)
        if self._previous == "PRECALL":
            return self._stack[-1] if self._stack else ()
        if name.startswith(("BINARY_", "INPLACE_")):
            return self._stack[-1] if self._stack and maker(self._stack[-1]) else ()
        return ("(" + _BUILDS[name],) if name in _BUILDS else ()

    def _reaches_inside(self, name: str, value: str, effect: int) -> bool:
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            owner = self._pop()
            if value in VERBS:
                self._note(owner, VERBS[value])
            self._stack += [*[()] * effect, (*(owner or ("",)), value)]
            self._read.append(self._stack[-1])
            self._note(self._stack[-1], READ)
        elif name == "STORE_ATTR":
            self._store((*(self._pop() or ("",)), value), self._pop())
        elif name in ("BINARY_SUBSCR", "STORE_SUBSCR"):
            key, owner = self._pop(), self._pop()
            item = (*owner, _subscript(key)) if owner else ()
            if name == "BINARY_SUBSCR":
                self._stack.append(item)
                self._read.append(item)
            else:
                source = self._pop()
                self._note(owner, STORED, source)
                self._store(item, source)
        else:
            return False
        return True

    def _shuffles(self, name: str, operand: int) -> bool:
        if not name.startswith(("DUP_", "ROT_")) and name not in ("COPY", "SWAP"):
            return False
        stack = self._stack = [()] * max(0, max(operand, 4) - len(self._stack)) + self._stack
        if name == "SWAP":
            stack[-1], stack[-operand] = stack[-operand], stack[-1]
        elif name == "DUP_TOP_TWO":
            stack += stack[-2:]
        elif name.startswith("ROT_"):
            depth = {"ROT_TWO": 2, "ROT_THREE": 3, "ROT_FOUR": 4}.get(name, operand)
            stack[-depth:] = [stack[-1], *stack[-depth:-1]]
        else:
            stack.append(stack[-(operand or 1)])
        return True

    def _jump(self, target: int, effect: int) -> None:
        if target > self._offset:
            self._at_targets[target] = _moved(self._stack, effect)
            return
        for use in reversed(self._uses):
            if use.offset < target:
                break
            use.in_loop = True

    def _load(self, name: str) -> None:
        if self._stored:  # A new statement.
            self._read, self._stored = [], False
        self._stack.append(self._aliases.get(name, (name,)))
        self._read += [(name,), self._stack[-1]]

    def _store(self, target: Symbol, source: Symbol) -> None:
        self._note(target, ACCUMULATED if target in self._read else ASSIGNED, source)
        self._stored = True
        if len(target) == 1:
            self._aliases.pop(target[0], None)
            if len(source) > 1 and source[0] != target[0]:
                self._aliases[target[0]] = source

    def _call(self, count: int) -> Symbol:
        stack = [(), (), *self._stack]
        if len(stack) < count + 2:
            return ()
        function = stack[-count - 1] or (stack[-count - 2] if "PUSH_NULL" in opmap else ())
        if not function:
            return ()
        arguments = stack[len(stack) - count :]
        if function[-1] in VERBS and arguments:
            verb = VERBS[function[-1]]
            for use in self._uses[-50:]:
                if use.verb == verb and use.symbol == function[:-1] and not use.other:
                    use.other = arguments[-1] or ("",)
        for position, argument in enumerate(arguments):
            self._note(argument, PASSED, function, position)
        if function[-1] in ("setdefault", "get") and len(function) > 1 and arguments:
            return (*function[:-1], _subscript(arguments[0]))
        return ("(" + function[-1],)

    def _note(self, symbol: Symbol, verb: str, other: Symbol = (), position: int = 0) -> None:
        if symbol:
            self._uses.append(Use(symbol, verb, self._line, self._offset, other, position))

    def _pop(self) -> Symbol:
        return self._stack.pop() if self._stack else ()


def _subscript(key: Symbol) -> str:
    return key[0] if len(key) == 1 and key[0].startswith("[") else "["


def _moved(stack: list[Symbol], effect: int) -> list[Symbol]:
    return stack[:effect] if effect < 0 else stack + [()] * effect
