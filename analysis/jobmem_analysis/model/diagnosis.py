"""The result of `diagnose`: findings and figures, with no wording beyond their advice."""

from dataclasses import dataclass, field
from typing import Literal

from jobmem_analysis.model.gpu import GpuPeak
from jobmem_analysis.model.growth import GRAVEST_FIRST as GRAVEST_FIRST
from jobmem_analysis.model.growth import Growth, Jump, Verdict
from jobmem_analysis.model.growth import Severity as Severity
from jobmem_analysis.model.inspection.contents import Contents, Garbage, HeapTrend
from jobmem_analysis.model.inspection.holders import HolderHistory, Progress, Site
from jobmem_analysis.model.inspection.kept import KeptBlocks
from jobmem_analysis.model.inspection.stacks import Stack, Unread
from jobmem_analysis.model.peak import Peak
from jobmem_analysis.model.phases import Phase
from jobmem_analysis.model.request import ExcessWorkers, Need, Request, Thrashing
from jobmem_analysis.model.run import Ending, Run, Task, Track
from jobmem_analysis.model.stages import Stage
from jobmem_analysis.model.workflow import Step

Resource = Literal["anon", "shmem", "kernel", "gpu", "files", "threads", "processes", "memory"]
Gap = Literal["few-looks", "unfinished", "other-allocator", "nothing-grew"]
Use = Literal["waste", "result", "doubtful", "one-call"]
"""What a growth is to the job. It cannot use `waste` again, and goes on to use a `result`. What is `doubtful`
it uses, but perhaps not all that this keeps. `one-call` is what a library's call takes while it runs."""
COUNTED: frozenset[Resource] = frozenset({"files", "threads", "processes"})
HOST_MEMORY: frozenset[Resource] = frozenset({"anon", "shmem", "kernel", "memory"})


@dataclass(frozen=True)
class Grower:
    """A process that accounts for part of a finding's growth."""

    pid: int | None
    name: str | None
    role: str | None
    rank: int | None
    rate_per_second: float


@dataclass(frozen=True)
class Group:
    """The growing processes of one role and name."""

    role: str | None
    name: str | None
    processes: tuple[Grower, ...]
    rate_per_second: float
    share: float
    multiplying: bool = False
    """Whether it grows by gaining processes, not because each of them grows."""
    copy_on_write: bool = False
    """Whether it grows by copying the parent's pages, so that no resident size moves."""


@dataclass(frozen=True)
class Holder:
    """The Python object that keeps the memory, and the line that fills it."""

    path: str
    description: str
    file: str | None
    line: int | None
    items_per_second: float | None
    share: float | None
    history: HolderHistory | None = None
    """Whose it is, its bound, and whether it is used later."""
    bound_bytes: float | None = None
    """What it will keep once it is full."""
    released: bool = False
    evidence: Literal["size", "length", "graph", "remote", "inherited", "nested"] = "size"
    """Why it is named: its size grew; its length tracks memory that cannot be seen from it; it leads into a
    lengthening autograd graph; its items stand for results in other processes; workers copy it;
    or it is a tree or a chain of the type that the new memory is made of."""
    call: Site | None = None
    """For a library's container, the user's call that fills it."""
    views: bool = False
    """Whether its items are small views that each keep a whole buffer."""
    amount_per_second: float | None = None
    """Its growth rate in one process, in the unit of the finding's resource."""
    size_bytes: float | None = None
    items: float | None = None
    """Its length. Like the size, it is from the last look during the growth, or before the peak."""
    role: str | None = None
    processes: int = 1
    """How many similar processes it stands for."""
    job_bytes: float | None = None
    """For one of the largest objects: what the whole job held at the look that weighed it."""

    @property
    def is_picked_from(self) -> bool:
        """Whether the source reads only some fields of each item, and most of it lies under another."""
        return bool(self.history and self.history.used_at and self.history.used_at.verb == "picked")

    @property
    def is_replaced(self) -> bool:
        """Whether the source gives its variable a new value again and again, and adds to none."""
        return self._verbs == {"replaced"}

    @property
    def is_chain(self) -> bool:
        """Whether each new value of its variable keeps an earlier one of its class."""
        return self._verbs == {"chained"}

    @property
    def swells_in_place(self) -> bool:
        """Whether it is each item of a container, and they grow though no line adds to them."""
        is_waiting = self.history and self.history.type == "Future"
        return self.path.endswith("[*]") and self._verbs == {"assigned"} and not is_waiting

    @property
    def _verbs(self) -> set[str]:
        is_users = self.history and self.history.origin == "user"
        return {site.verb for site in self.history.sites} if self.history and is_users else set()


@dataclass(frozen=True)
class Explanation:
    """What was seen inside the job that accounts for a finding."""

    holders: tuple[Holder, ...] = ()
    mechanism: str | None = None
    """A short fixed name, such as `container`, `autograd-graph`, `native` or `fragmentation`."""
    contents: Contents | None = None
    managed_heap: HeapTrend | None = None
    sites: tuple[Site, ...] = ()
    """The lines that start piled-up threads or children, or that switch the collector off."""
    pinning: Holder | None = None
    """Under `fragmentation`: a container whose small arrays may keep the freed space from being returned."""
    gap: Gap | None = None
    """Why no holder is named: too few looks, a search that did not finish, or one that found none."""
    kept: tuple[KeptBlocks, ...] = ()
    """The native calls whose blocks the growth is made of, the largest share first."""
    level_tensor_bytes: float | None = None
    """Under `fragmentation` on a GPU: the size of the tensors that were found, which did not grow."""
    garbage: Garbage | None = None
    """Under `uncollected-cycles` and `gc-disabled`: the garbage that was weighed."""


@dataclass(frozen=True)
class Advice:
    """Something to try."""

    recipe: str
    text: str
    guide: str
    """The section of docs/diagnoses.md that says more."""


@dataclass(frozen=True)
class Pace:
    """Growth in the job's own terms, from its marks."""

    began_at: str | None
    unit: str | None
    amount_per_unit: float | None


@dataclass(frozen=True)
class Finding:
    resource: Resource
    growth: Growth
    job_id: str | None
    node: str | None
    groups: tuple[Group, ...] = ()
    flat_roles: tuple[str, ...] = ()
    pace: Pace | None = None
    seconds_to_full: float | None = None
    """The time until the GPU or /dev/shm is full, if the growth continues."""
    explanation: Explanation | None = None
    advice: str = ""
    guide: str | None = None
    """The section of docs/diagnoses.md that goes with the advice."""
    gpus: tuple[str, ...] = ()
    """The GPUs that grow, where others of the job's do not."""
    leaked_for_a_time: bool = False
    """Whether it was large, and was seen to be waste, though it came to an end."""
    comes_with: Resource | None = None
    """The resource of an earlier finding that has the same cause."""
    use: Use | None = None
    is_result: bool = False
    """Whether it grew to the end only because it is the result of work that completed."""

    @property
    def verdict(self) -> Verdict:
        return "inconclusive" if self.is_result else self.growth.verdict

    @property
    def is_host_leak(self) -> bool:
        return self.verdict == "leak" and self.resource in HOST_MEMORY

    @property
    def is_filling(self) -> bool:
        """Whether it was still growing at the end, towards a bound that was seen."""
        return self.growth.mechanism in ("bounded-buffer", "reserved-buffer")

    @property
    def onset_seconds(self) -> float | None:
        return self.growth.onset_seconds

    @property
    def rate_per_second(self) -> float | None:
        return self.growth.rate_per_second

    @property
    def processes(self) -> tuple[Grower, ...]:
        return tuple(process for group in self.groups for process in group.processes)

    @property
    def holders(self) -> tuple[Holder, ...]:
        return self.explanation.holders if self.explanation else ()


@dataclass(frozen=True)
class Forecast:
    """What happens if the growth continues. Times count from the end of the work."""

    seconds_to_limit: float | None
    seconds_to_limit_range: tuple[float, float] | None
    needed_bytes_range: tuple[float, float] | None
    """The memory needed to last until the time limit."""
    threatens_limit: bool | None
    """Whether the memory limit comes before the time limit."""


@dataclass(frozen=True, eq=False)
class NodeDiagnosis:
    track: Track
    verdict: Verdict
    held: Growth
    """The judgement of held memory, whether or not it led to a finding."""
    findings: tuple[Finding, ...]
    peak_held_bytes: int | None
    peak_cache_bytes: int | None
    limit_bytes: int | None
    forecast: Forecast | None = None
    gpu: Growth | None = None
    reason: str | None = None
    """Why the verdict is `inconclusive`."""
    notes: tuple[str, ...] = ()
    severity: Severity | None = None
    mechanism: str | None = None
    rule: str | None = None
    """The name of the rule that gave the verdict."""
    least_visible_rate_per_second: float | None = None
    progress: Progress | None = None
    stacks: tuple[Stack, ...] = ()
    unread: tuple[Unread, ...] = ()
    largest: tuple[Holder, ...] = ()
    """The largest objects at the peak. After a death on a GPU, they are the largest there at the end."""
    peak: Peak | None = None
    need: Need = field(default_factory=Need)
    thrashing: Thrashing | None = None
    full_bytes: int | None = None
    """The peak to expect once a buffer that is still filling reaches its bound."""
    excess_workers: ExcessWorkers | None = None
    advice: tuple[Advice, ...] = ()
    """What to try, most important first."""
    retained: Contents | None = None
    """The last census of a process much of whose memory is free, but kept by an allocator."""
    out_of_memory: bool = False
    """Whether the job died for want of memory on this node."""
    phases: tuple[Phase, ...] = ()
    stages: tuple[Stage, ...] = ()
    """Empty unless the job is a pipeline of programs."""
    gpu_peak: GpuPeak | None = None

    @property
    def required_bytes(self) -> int | None:
        """What the same work needs, if it ran its course and all of it was seen."""
        return self.need.size_bytes

    @property
    def leaked_for_a_time(self) -> bool:
        """Whether a large growth was waste, though it stopped or was freed before the job ended."""
        return self.verdict != "leak" and any(finding.leaked_for_a_time for finding in self.findings)

    @property
    def jump(self) -> Jump | None:
        return self.held.jump


@dataclass(frozen=True, eq=False)
class TaskDiagnosis:
    task: Task
    nodes: tuple[NodeDiagnosis, ...]
    """The task's nodes, worst first."""

    @property
    def verdict(self) -> Verdict:
        return self.nodes[0].verdict


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    run: Run
    tasks: tuple[TaskDiagnosis, ...]
    """The run's tasks, worst first."""
    request: Request | None
    steps: tuple[Step, ...] = ()
    """A workflow's processes or rules, if the run is a workflow manager's table."""

    @property
    def recommended_bytes(self) -> int | None:
        """A request that covers every task, if there is one that is safe."""
        return self.request.size_bytes if self.request and self.request.covers_all else None

    @property
    def worst(self) -> NodeDiagnosis:
        """The worst task's worst node, which the headline figures describe."""
        return self.tasks[0].nodes[0]

    @property
    def verdict(self) -> Verdict:
        return self.worst.verdict

    @property
    def severity(self) -> Severity | None:
        return self.worst.severity

    @property
    def mechanism(self) -> str | None:
        return self.worst.mechanism

    @property
    def passes(self) -> bool:
        """Whether no task leaks or did, died for memory or is about to."""
        return not any(
            node.verdict == "leak" or node.leaked_for_a_time or node.severity == "critical"
            for node in self.nodes
        )

    @property
    def latest(self) -> TaskDiagnosis | None:
        """The last attempt, where the worst was requeued, or a run ID was used again outside a scheduler."""
        if (last := self.run.last_attempt(self.tasks[0].task)).attempt > self.tasks[0].task.attempt:
            return next(each for each in self.tasks if each.task is last)
        if (
            any(each.task.job_id for each in self.tasks)
            or len({each.task.attempt for each in self.tasks}) < 2
        ):
            return None
        return max(self.tasks, key=lambda each: each.task.attempt)

    @property
    def ending(self) -> Ending:
        return self.tasks[0].task.ending

    @property
    def findings(self) -> list[Finding]:
        return [finding for task in self.tasks for node in task.nodes for finding in node.findings]

    @property
    def nodes(self) -> list[NodeDiagnosis]:
        return [node for task in self.tasks for node in task.nodes]

    @property
    def peak_held_bytes(self) -> int | None:
        """The highest peak of any task and node."""
        return max(filter(None, (node.peak_held_bytes for node in self.nodes)), default=None)
