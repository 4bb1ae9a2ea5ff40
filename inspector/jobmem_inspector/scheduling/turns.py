"""The thread in which the readers take their turns, so that a long turn does not delay the stacks."""

import ctypes
import gc
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from jobmem_exporter.recording.inspection import UnreadRecord
from jobmem_inspector.journal import Journal
from jobmem_inspector.runtimes.interface import Target
from jobmem_inspector.runtimes.registry import readers_for
from jobmem_inspector.scheduling.schedule import CpuBudget
from jobmem_inspector.turn import Reader, Turn

_MOST_VISITED = 6
_MOST_FAILURES = 3
_RESUME_SECONDS = 0.5
# A turn that has taken this much more CPU time than it was given will not end.
_RUNAWAY_SECONDS = 5.0
# Turns that took less than this left nothing worth giving back.
_TRIM_SECONDS = 0.02
_LIBC = ctypes.CDLL(None)


@dataclass
class _Slot:
    """A reader and its place in the schedule."""

    reader: Reader
    due_s: float = math.inf
    resuming: bool = False
    has_lead: bool = False
    turns: int = 0
    failures: int = 0


@dataclass
class _Visited:
    original: Target
    target: Target
    """The same process, with a cache of this thread's own."""
    first_held_bytes: int
    held_bytes: int = 0
    growing: bool = False
    modules: int = 0
    most_gpu_bytes: int = 0
    slots: list[_Slot] = field(default_factory=list)


class Turns:
    def __init__(self, journal: Journal, clock: Callable[[], float], thorough: bool) -> None:
        self.budget = CpuBudget(thorough)
        self.paused = False
        """Set while the job has too little headroom for a turn."""
        self.right_of_way = threading.Lock()
        """Held while stacks are read. A reader waits for it whenever it asks how much time it has left."""
        self._journal, self._clock, self._thorough = journal, clock, thorough
        self._visited: dict[int, _Visited] = {}
        self._asked: dict[int, tuple[Target, int, bool]] = {}
        self._shedding, self._spent_seconds = False, 0.0
        self._wake = threading.Event()
        self._runaway_at = math.inf
        threading.Thread(target=self._run, daemon=True).start()

    def visit(self, target: Target, held_bytes: int, growing: bool) -> None:
        self._asked[target.pid] = target, held_bytes, growing
        self._wake.set()

    def most_gpu_bytes(self, pid: int) -> int:
        """Returns the most that was found in a process's arrays on a GPU."""
        visited = self._visited.get(pid)
        return visited.most_gpu_bytes if visited else 0

    @property
    def has_lead(self) -> bool:
        """Whether a reader's latest look found a growth that the curve may not show, as on a GPU."""
        return any(slot.has_lead for each in list(self._visited.values()) for slot in each.slots)

    def shed(self) -> None:
        """Gives the readers' memory back to the job."""
        if self._visited:
            self._shedding = True
            self._wake.set()

    @property
    def runaway(self) -> bool:
        return time.process_time() > self._runaway_at

    def _run(self) -> None:
        while True:
            due_s = min((t.due_s for each in self._visited.values() for t in each.slots), default=math.inf)
            self._wake.wait(min(60.0, max(0.0, due_s - self._clock())))
            self._wake.clear()
            try:
                self._take_turns()
            except MemoryError:
                self._shedding = True
            if self._shedding:
                self._shedding = False
                for pid in list(self._visited):
                    self._leave(pid)
                gc.collect()
                self._spent_seconds = math.inf
            if self._spent_seconds > _TRIM_SECONDS:
                self._spent_seconds = 0.0
                _give_back_free_memory()

    def _take_turns(self) -> None:
        for pid in [pid for pid, each in self._visited.items() if each.target.memory.gone]:
            self._leave(pid)
        for pid in list(self._asked):
            self._arrive(*self._asked.pop(pid))
        for visited in list(self._visited.values()):
            for slot in visited.slots:
                if slot.due_s <= self._clock():
                    self._take(visited, slot)

    def _arrive(self, original: Target, held_bytes: int, growing: bool) -> None:
        pid = original.pid
        if pid in self._visited and self._visited[pid].original is not original:
            self._leave(pid)
        if self.paused:
            return
        started = time.thread_time()
        if pid not in self._visited:
            try:
                with self.right_of_way:  # The other thread closes it.
                    memory = original.memory.duplicate()
            except OSError:
                return
            target = Target(
                pid, memory, original.runtime and original.runtime.through(memory), original.readable
            )
            self._visited[pid] = _Visited(original, target, held_bytes)
            try:
                self._visited[pid].slots = list(map(_Slot, readers_for(target)))
            except Exception as error:
                self._note_failure(pid, "readers", error)
        visited = self._visited[pid] = self._visited.pop(pid)  # The least recent stands first.
        visited.held_bytes, visited.growing = held_bytes, growing
        for slot in visited.slots:
            slot.due_s, slot.resuming = 0.0, False
        if len(self._visited) > _MOST_VISITED:
            self._leave(next(iter(self._visited)))
        self._describe(visited)
        self.budget.spend(time.thread_time() - started)

    def _describe(self, visited: _Visited) -> None:
        """Records the process's libraries, if it has loaded more."""
        if runtime := visited.target.runtime:
            runtime.memory.forget()
            modules = runtime.module_count()
            if modules and modules != visited.modules and self.budget.turn_seconds():
                visited.modules = modules
                self._journal.write(self._clock(), visited.target.pid, runtime.describe(with_libraries=True))

    def _take(self, visited: _Visited, slot: _Slot) -> None:
        now, target = self._clock(), visited.target
        seconds = self.budget.turn_seconds(slot.resuming)
        if self.paused or not seconds or not self._journal.has_room(now) or slot.failures >= _MOST_FAILURES:
            slot.due_s = math.inf if slot.failures >= _MOST_FAILURES else now + 4 * _RESUME_SECONDS
            return
        started, self._runaway_at = time.thread_time(), time.process_time() + seconds + _RUNAWAY_SECONDS
        grown_bytes = visited.held_bytes - visited.first_held_bytes
        turn = Turn(
            now,
            slot.turns,
            visited.held_bytes,
            grown_bytes,
            visited.growing,
            self._thorough,
            seconds,
            self._must_stop,
        )
        target.memory.forget()
        try:
            for record in slot.reader.read(turn):
                self._journal.write(now, target.pid, record)
        except Exception as error:
            slot.failures += 1
            if not target.memory.gone and slot.failures == _MOST_FAILURES:
                self._note_failure(target.pid, type(slot.reader).__name__, error)
            self._shedding |= isinstance(error, MemoryError)
        else:
            slot.failures = 0
            if turn.has_lead is not None:
                slot.has_lead = turn.has_lead
            if turn.gpu_bytes:
                slot.has_lead = turn.gpu_bytes > visited.most_gpu_bytes
                visited.most_gpu_bytes = max(visited.most_gpu_bytes, turn.gpu_bytes)
        finally:
            target.memory.forget()
            self._runaway_at, slot.turns = math.inf, slot.turns + 1
            self.budget.spend(time.thread_time() - started)
            self._spent_seconds += time.thread_time() - started
        again_seconds = _RESUME_SECONDS if turn.unfinished else turn.again_in_seconds or math.inf
        slot.due_s, slot.resuming = self._clock() + again_seconds, turn.unfinished

    def _must_stop(self) -> bool:
        with self.right_of_way:
            return self.paused

    def _note_failure(self, pid: int, reader: str, error: Exception) -> None:
        """Records only the error's type, as its text might quote the job's data."""
        detail = f"{type(error).__name__} in {reader}"
        self._journal.write(self._clock(), pid, UnreadRecord("failed", detail))

    def _leave(self, pid: int) -> None:
        self._visited.pop(pid).target.memory.close()


def _give_back_free_memory() -> None:
    if trim := getattr(_LIBC, "malloc_trim", None):  # Only glibc has it, or needs it.
        trim(0)
