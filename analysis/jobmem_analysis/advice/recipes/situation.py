"""Defines a recipe, and the questions that it can ask of a diagnosis."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from jobmem_analysis.evidence.garbage import saw_garbage
from jobmem_analysis.evidence.waste import keeps_read_futures
from jobmem_analysis.model.diagnosis import Advice, Explanation, Finding, Group, Holder, NodeDiagnosis
from jobmem_analysis.model.inspection import Inspection
from jobmem_analysis.model.inspection.contents import Contents
from jobmem_analysis.model.inspection.holders import HolderHistory, Site
from jobmem_analysis.model.inspection.stacks import Frame, StackSample, place
from jobmem_analysis.model.run import Task
from jobmem_exporter.base.units import MIB

# A call is behind the growth if this share of it, or of the time on a CPU, was seen inside that call.
_CALL_SHARE = 0.3
_LONGEST_NAME = 40
_MANY_BLOCKS = 20
_SMALL_CACHE_BYTES = 32 * MIB
# By the name of the process. Those with a collector of their own are no use to a profiler of malloc.
_LANGUAGES = {
    r"python[\d.]*|ipython|pt_main_thread|pt_data_worker": "python",
    r"java": "java",
    r"R|Rscript|rsession": "r",
    r"node|deno|bun|julia|ruby|perl|php|MATLAB|octave.*|dotnet|mono|lua.*|beam.smp|(ba|da|z|k)?sh": "managed",
}
# The function in which each kind of worker waits for work, and the package that it is in.
_WORKER_LOOPS = {
    ("torch", "_worker_loop"): "dataloader",
    ("joblib", "_process_worker"): "joblib",
    (None, "_process_worker"): "executor",
    (None, "worker"): "pool",
}
IN_A_WORKER = (
    "move all of a step, from making its objects to taking plain results, into a function, and if the steps"
    " share no state, run each in a process that then ends:"
    " `with ProcessPoolExecutor(1) as pool: result = pool.submit(step, x).result()`"
)
"""What cures any leak in a Python job whose steps stand alone."""
_NO_HISTORY = HolderHistory(0, "", "", (), {})


@dataclass(frozen=True, eq=False)
class Situation:
    """What a recipe can ask about one finding or, with none, about the node as a whole."""

    task: Task
    node: NodeDiagnosis
    finding: Finding | None = None

    @property
    def explanation(self) -> Explanation:
        return (self.finding and self.finding.explanation) or Explanation()

    @property
    def mechanism(self) -> str | None:
        return self.explanation.mechanism if self.finding else self.node.mechanism

    @property
    def resource(self) -> str | None:
        return self.finding.resource if self.finding else None

    @property
    def leaks(self) -> bool:
        return self.finding is not None and self.finding.verdict == "leak"

    @property
    def at_risk(self) -> bool:
        return self.node.severity in ("critical", "warning")

    @property
    def group(self) -> Group | None:
        return self.finding.groups[0] if self.finding and self.finding.groups else None

    @property
    def in_workers(self) -> bool:
        return self.group is not None and self.group.role == "worker"

    @property
    def multiplies(self) -> bool:
        return self.resource == "processes" or bool(self.group and self.group.multiplying)

    @property
    def holder(self) -> Holder | None:
        return self.explanation.holders[0] if self.explanation.holders else None

    @property
    def history(self) -> HolderHistory:
        """The first holder's history, or a blank one if no holder was named."""
        return (self.holder and self.holder.history) or _NO_HISTORY

    @property
    def is_users(self) -> bool:
        """Whether a holder was named, and is the user's own to change."""
        return self.holder is not None and self.history.origin == "user" and self.history.reachable

    @property
    def contents(self) -> Contents:
        found = self.explanation.contents if self.finding else self.node.retained
        return found or Contents(0.0, 0)

    @property
    def blocks_pile_up(self) -> bool:
        """Whether many similar blocks pile up that nothing was seen to keep, as after a missing `free`."""
        many = any(each.count >= _MANY_BLOCKS for each in self.contents.blocks)
        return self.leaks and self.mechanism == "native" and many

    @property
    def name(self) -> str:
        path = self.holder.path if self.holder else ""
        return path if 0 < len(path) <= _LONGEST_NAME else f"that {self.history.type or 'object'}"

    @property
    def container(self) -> str:
        """The holder's name or, where the holder is each item of a container, that container's."""
        return self.name.removesuffix("[*]")

    @property
    def keeps_read_futures(self) -> bool:
        return bool(self.finding and self.leaks and keeps_read_futures(self.finding, self._inspection))

    @property
    def saw_garbage(self) -> bool:
        """Whether some of a leak's new memory was garbage in cycles."""
        onset_s = (self.finding and self.finding.onset_seconds) or 0.0
        return self.leaks and saw_garbage(self._inspection, onset_s / 2)

    @property
    def variable(self) -> str:
        """The variable that the new memory was traced to."""
        trail = self.contents.named_trail
        return f"`{trail.variable.name}`" if trail and trail.variable else "that variable"

    @property
    def owner(self) -> str:
        return self.history.package or "a library"

    @property
    def keeper(self) -> str:
        """The user's object that a library's container is in, or else the library."""
        return self.history.owner or self.owner

    @property
    def release(self) -> str:
        """The call that empties the holder, as the user would write it."""
        owner, method = self.history.owner or "", self.history.release
        if own := re.fullmatch(r"<(\w+)>((?:\.\w+)+)", owner):
            return f"self{own[2]}.{method}() in {own[1]}"
        is_spelled = not re.search(r"[<*(]", owner) and len(owner) <= 2 * _LONGEST_NAME
        return f"{owner}.{method}()" if is_spelled else f"{method}() on that {self.history.owner_type}"

    @property
    def trimming(self) -> str:
        """A statement that leaves only the holder's newest items."""
        return "del items[:-n]" if self.history.type == "list" else "items = items[-n:]"

    @property
    def fitting_items(self) -> int:
        """A bound for a cache, at which its items take little room."""
        holder = self.holder
        item_bytes = holder.size_bytes / holder.items if holder and holder.size_bytes and holder.items else 1
        return next((items for items in (128, 32, 8) if items * item_bytes <= _SMALL_CACHE_BYTES), 2)

    @property
    def program(self) -> str:
        return (self.group and self.group.name) or "the program"

    @property
    def need_mib(self) -> int:
        return (self.node.required_bytes or 0) // MIB

    @property
    def at_fill(self) -> str:
        """Where the holder is filled, such as ` at train.py:12`, or nothing. The next five have that form."""
        history = self.history
        if history.put_at and (not self.is_users or self.mechanism == "autograd-graph"):
            return " or".join(map(_at, history.put_at))
        if self.holder and history.origin != "user":
            return _at(history.call or self.holder.call)
        return _at(history.sites[0] if len(history.sites) == 1 else None)

    @property
    def at_compilation(self) -> str:
        return " or".join(map(_at, self.explanation.sites[1:]))

    @property
    def at_use(self) -> str:
        return _at(self.history.used_at)

    @property
    def at_eviction(self) -> str:
        return _at(self.history.evicted_at)

    @property
    def at_start(self) -> str:
        return _at(self.explanation.sites[0] if len(self.explanation.sites) == 1 else None)

    @property
    def making_package(self) -> str | None:
        """The library that allocated most of the blocks that are kept."""
        callee = self.explanation.kept[0].callee if self.explanation.kept else None
        return callee.package if callee and callee.origin == "library" else None

    @property
    def maker(self) -> str:
        return self.making_package or "the library that makes them"

    @property
    def at_making(self) -> str:
        """The user's line that allocated most of the blocks that are kept."""
        site = self.explanation.kept[0].site if self.explanation.kept else None
        return f" at {place(site.file, site.line)}" if site and site.line else ""

    @property
    def at_call(self) -> str:
        if len(self.history.possible_calls) == 1:
            return _at(self.history.possible_calls[0])
        # Where a job was only last seen, or peaked before the step that failed, is not the line at fault.
        at_end = "kill" if self.node.out_of_memory else "peak"
        moments = (
            ("growth",) if self.finding else (at_end, "growth") if self.mechanism == "one-call" else (at_end,)
        )
        stacks = [
            each for moment in moments for each in self.node.stacks if each.moment == moment and each.sure
        ]
        users = [frame for stack in stacks[:1] for frame in stack.frames if frame.origin == "user"]
        return f" at {place(users[-1].file, users[-1].line)}" if users and users[-1].line else ""

    @cached_property
    def language(self) -> str | None:
        """The language: `python`, `java`, `r`, `managed` for others with a collector, or `native`."""
        told = next((each.language for each in self._inspection.programs if each.pid in self._pids), None)
        if told not in (None, "native"):
            return told
        named = (language for names, language in _LANGUAGES.items() if re.fullmatch(names, self.program))
        return next(named, told)

    @cached_property
    def worker_kind(self) -> str | None:
        """The kind of the growing workers: `dataloader`, `joblib`, `executor` or `pool`."""
        if self.program == "pt_data_worker":
            return "dataloader"
        frames = (frame for stack in self._stacks if stack.main_thread for frame in stack.frames)
        kinds = (_WORKER_LOOPS.get((_library_of(f), f.function)) for f in frames if f.origin != "user")
        return next(filter(None, kinds), None) if self.in_workers else None

    @property
    def has_dataloader(self) -> bool:
        return bool((self.node.track.processes["name"] == "pt_data_worker").any())

    def uses(self, *libraries: str) -> bool:
        loaded = {name for program in self._inspection.programs for name, _ in program.libraries}
        seen = (frame.package for stack in self._inspection.stacks for frame in stack.frames)
        return not loaded.isdisjoint(libraries) or any(package in libraries for package in seen)

    def held_by(self, *packages: str) -> bool:
        """Whether the holder belongs to one of these libraries."""
        return self.holder is not None and not self.is_users and self.history.package in packages

    def path_has(self, pattern: str) -> bool:
        return re.search(pattern, self.history.path) is not None

    def items_are(self, pattern: str) -> bool:
        return re.fullmatch(pattern, self.history.item_type or "") is not None

    def swelled(self, pattern: str) -> bool:
        """Whether no holder is named, but one at such a path rose by half the growth, drained or not."""
        least_bytes = ((self.finding and self.finding.growth.amount) or float("inf")) / 2
        return self.holder is None and any(
            re.search(pattern, history.path) and max(sizes) - min(sizes) >= least_bytes
            for history in self._inspection.holders
            if self.resource in ("anon", "memory") and (sizes := history.series.get("anon"))
        )

    def grew_in(self, package: str, functions: str = ".*") -> bool:
        """Whether the growth came while such a function of this library ran."""
        inside = [
            stack
            for stack in self._stacks
            if any(f.package == package and re.fullmatch(functions, f.function) for f in stack.frames)
            and not stack.importing
        ]
        weights: tuple[Callable[[StackSample], float], ...] = (
            lambda stack: max(0.0, stack.grown_bytes),
            lambda stack: stack.running_readings,
        )
        return any(
            sum(map(weight, inside)) > _CALL_SHARE * sum(map(weight, self._stacks)) for weight in weights
        )

    @property
    def _inspection(self) -> Inspection:
        return self.node.track.inspection or Inspection()

    @cached_property
    def _pids(self) -> set[int | None]:
        return {process.pid for process in self.group.processes} if self.group else set()

    @cached_property
    def _stacks(self) -> list[StackSample]:
        """The stacks of the processes that grew, from when they began to."""
        onset_s = (self.finding and self.finding.onset_seconds) or 0.0
        return [s for s in self._inspection.stacks if s.pid in self._pids and s.until_s >= onset_s]


@dataclass(frozen=True)
class Recipe:
    name: str
    guide: str
    """Its section of docs/diagnoses.md."""
    fits: Callable[[Situation], object]
    text: str
    """The advice, with `{e.name}` and the like for what the evidence says."""
    only_if_at_risk: bool = False
    """Whether only a job in danger is given it, because it names no fault."""

    def advice(self, situation: Situation) -> Advice:
        return Advice(self.name, self.text.format(e=situation), self.guide)


def _at(site: Site | None) -> str:
    return f" at {place(site.file, site.line)}" if site else ""


def _library_of(frame: Frame) -> str | None:
    return frame.package if frame.origin == "library" else None
