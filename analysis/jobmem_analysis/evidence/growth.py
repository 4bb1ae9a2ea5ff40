"""What was seen inside a job while one resource grew. Each fact is worked out when it is first asked for."""

from dataclasses import dataclass
from functools import cached_property

from jobmem_analysis.evidence.census import NewMemory, left_with_allocator, new_memory, replaces_malloc
from jobmem_analysis.evidence.garbage import piled_up
from jobmem_analysis.evidence.holders import growing
from jobmem_analysis.evidence.holders.looks import LEAST_LOOKS
from jobmem_analysis.evidence.holders.suspects import Suspect, suspects_in
from jobmem_analysis.evidence.holders.totals import new_memory_by_totals
from jobmem_analysis.evidence.reserves import filling_reserves
from jobmem_analysis.model.diagnosis import Gap, Group, Holder, Resource
from jobmem_analysis.model.growth import Growth, growth_window
from jobmem_analysis.model.inspection import Inspection
from jobmem_analysis.model.inspection.contents import Contents, Garbage
from jobmem_analysis.model.run import Track

_PRIVATE_MEMORY = ("anon", "memory")
_LEAK_FACTOR = 1.5


@dataclass(frozen=True)
class GrowthEvidence:
    """One finding's growth, with the facts that the table of causes asks about."""

    track: Track
    inspection: Inspection
    resource: Resource
    growth: Growth
    groups: tuple[Group, ...]

    @property
    def group(self) -> Group | None:
        """The processes that grew most."""
        return self.groups[0] if self.groups else None

    @property
    def pids(self) -> tuple[int, ...]:
        """Those of `group`; none if it is not known which processes grew."""
        return tuple(process.pid for process in self.group.processes if process.pid) if self.group else ()

    @property
    def gains_processes(self) -> bool:
        """Whether the growth is in the number of processes."""
        return self.resource == "processes" or bool(self.group and self.group.multiplying)

    @cached_property
    def suspects(self) -> list[Suspect]:
        """The processes that were searched, the likeliest first."""
        return suspects_in(self.track, self.inspection, self.resource, self.growth, self.groups)

    @cached_property
    def suspect(self) -> Suspect | None:
        """The most searched of the processes that grew. What is true of another says nothing of them."""
        own = (s for s in self.suspects if not self.group or self.group.multiplying or s.group is self.group)
        return max(own, key=lambda each: len(each.looks.times_s), default=None)

    @property
    def grower(self) -> Suspect | None:
        """`suspect`, if it was seen growing and the growth was not traced to others."""
        suspect = self.suspect
        return suspect if suspect and suspect.was_seen_growing and not suspect.is_bystander else None

    @cached_property
    def holders(self) -> tuple[Holder, ...]:
        """The objects whose size, graph or remote results account for the growth."""
        seen = [suspect for suspect in self.suspects if suspect.was_seen_growing]
        named: dict[int, list[Holder]] = {}  # One process speaks for its group.
        for suspect in seen:
            if id(suspect.group) not in named and (holders := _holders_in(suspect)):
                named[id(suspect.group)] = holders
        first, *others = list(named.values()) or [[]]
        for holders in others:
            is_new = all(holders[0].path != holder.path for holder in first)
            if is_new and (holders[0].share or 0) >= growing.LEAST_SHARE_AMONG_OTHERS:
                first += holders
        if first and first[0].history and first[0].history.reachable:
            return tuple(first)
        clients = (growing.by_remote_results(s) for s in seen if s.resource in (*_PRIVATE_MEMORY, "shmem"))
        return tuple(next(filter(None, clients), first))

    @cached_property
    def inherited(self) -> tuple[Holder, ...]:
        """The collection that forks are copying. Their parent has it too, and is searched for longer."""
        if not (group := self.group) or not group.copy_on_write:
            return ()
        start, end = growth_window(self.growth)
        copied_bytes = group.rate_per_second / max(len(group.processes), 1) * (end - start)
        return tuple(next(filter(None, (growing.inherited(s, copied_bytes) for s in self.suspects)), ()))

    @cached_property
    def nested(self) -> tuple[Holder, ...]:
        """The tree or chain that new memory of no known kind is made of."""
        kind, contents = self.new_memory.kind, self.new_memory.contents
        return (
            tuple(growing.by_nesting(self.grower, contents)) if self.grower and contents and not kind else ()
        )

    @cached_property
    def handles(self) -> tuple[Holder, ...]:
        """The container whose length keeps step with memory that is in use, and is not the runtime's own."""
        unseen = self.resource in (*_PRIVATE_MEMORY, "gpu") and self.new_memory.kind in (None, "native")
        return tuple(growing.by_length(self.grower)) if self.grower and unseen else ()

    @cached_property
    def pinning(self) -> Holder | None:
        """The container whose small arrays may keep free space from being returned."""
        return growing.pinning(self.grower) if self.grower and self.resource in _PRIVATE_MEMORY else None

    @cached_property
    def new_memory(self) -> NewMemory:
        """What the memory that was gained is made of."""
        found = new_memory_by_totals(self.suspect) if self.suspect and self.suspect.was_seen_growing else None
        if found or self.resource not in _PRIVATE_MEMORY or self.gains_processes:
            return found or NewMemory()
        return new_memory(self.track, self.pids, self.growth, (self.group or self.growth).rate_per_second)

    @cached_property
    def garbage(self) -> Garbage | None:
        """The garbage in cycles that makes up much of the growth."""
        if self.resource not in _PRIVATE_MEMORY or self.gains_processes:
            return None
        # A leak may go on beneath garbage, so more of it must have been weighed.
        of_bytes = (self.growth.amount or 0) * (_LEAK_FACTOR if self.growth.verdict == "leak" else 1)
        return piled_up(self.track, self.pids, of_bytes, growth_window(self.growth)[0]) if of_bytes else None

    @cached_property
    def reserves(self) -> Contents | None:
        """The census that shows that the growth fills a few large blocks."""
        private = self.resource in _PRIVATE_MEMORY
        return filling_reserves(self.track, *growth_window(self.growth)) if private else None

    @cached_property
    def retained(self) -> Contents | None:
        """The census that shows that the growth was freed, though the process has not shrunk."""
        private = self.resource in _PRIVATE_MEMORY
        return left_with_allocator(self.track, self.pids, self.growth) if private else None

    @property
    def gap(self) -> Gap | None:
        """Why the search may have named no holder."""
        if not (suspect := self.suspect):
            return None
        if sum(time_s >= growth_window(self.growth)[0] for time_s in suspect.looks.times_s) < LEAST_LOOKS:
            return "few-looks"
        complete = suspect.looks.search.finished or suspect.resource not in _PRIVATE_MEMORY
        if suspect.resource in _PRIVATE_MEMORY and replaces_malloc(self.inspection, self.pids):
            return "other-allocator"
        return "nothing-grew" if complete else "unfinished"


def _holders_in(suspect: Suspect) -> list[Holder]:
    """Returns one process's holders by size, unless an autograd graph is what they keep."""
    holders = growing.by_size(suspect)
    if suspect.resource in (*_PRIVATE_MEMORY, "gpu") and not suspect.is_bystander:
        graphs = growing.by_graph(suspect)
        if graphs and (not holders or graphs[0].history is holders[0].history):
            return graphs
    return holders
