"""The extra job step that runs one recorder on each of a job's other nodes.

The step's input tells the recorders how the job ended, and they answer on its error stream, among
Slurm's own remarks, which the user is spared. Its output is their warnings, and goes to the job's log.
"""

import json
import os
import select
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from jobmem_exporter.base.endings import Exit
from jobmem_exporter.base.schedulers import whole_number
from jobmem_exporter.base.text import counted
from jobmem_exporter.launch import NODE_ENTRY, python_command
from jobmem_slurm.cluster import gpus
from jobmem_slurm.common.handover import FINISH_SECONDS, Summary
from jobmem_slurm.common.messages import say
from jobmem_slurm.common.plan import Plan

PLAN_VARIABLE = "JOBMEM_PLAN"
READY = b"jobmem-ready"
# The job waits this long at most for its recorders to start.
_START_SECONDS = 10.0
# With these the step holds no CPU, memory or GPU against the user's steps, and its failure ends nothing.
_STEP_OPTIONS = (
    *["--overlap", "--ntasks-per-node=1", "--cpus-per-task=1", "--mem=0", "--cpu-bind=none", "--mpi=none"],
    *["--input=all", "--export=ALL", "--kill-on-bad-exit=0", "--wait=0", "--no-kill", "--job-name=jobmem"],
)
# srun would apply the job's other settings, such as tasks per GPU, to our step.
_DROPPED_PREFIXES = ("SLURM_", "SRUN_", "_SLURM_")
_KEPT = ("SLURM_JOB_ID", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTER_NAME", "SLURM_JWT")


class Step(NamedTuple):
    nodes: int
    component: int | None
    """A heterogeneous job needs a step for each."""
    without_node: str | None

    def placement(self) -> list[str]:
        component = [] if self.component is None else [f"--het-group={self.component}"]
        without = [f"--exclude={self.without_node}"] if self.without_node else []
        return [*component, *without, f"--nodes={self.nodes}", f"--ntasks={self.nodes}"]


def steps_for(environment: Mapping[str, str]) -> list[Step]:
    components = whole_number(environment.get("SLURM_HET_SIZE"))
    steps = []
    for component in range(components) if components else [None]:
        suffix = "" if component is None else f"_HET_GROUP_{component}"
        nodes = whole_number(environment.get(f"SLURM_JOB_NUM_NODES{suffix}")) or 0
        here = None if component else environment.get("SLURMD_NODENAME")  # None on a login node.
        if nodes > bool(here):
            steps.append(Step(nodes - bool(here), component, here))
    return steps


def _with_gpus(steps: list[Step]) -> Iterator[list[str]]:
    """The options of steps that see all of the job's GPUs. Nodes with different numbers need one each."""
    from jobmem_slurm.cluster.squeue import ask  # Other jobs' supervisors are spared `subprocess`.

    job_id = os.environ["SLURM_JOB_ID"]
    details = ask("scontrol", "--details", "show", "job", job_id)
    for step in steps:
        groups = gpus.nodes_by_count(details, job_id, step.component)
        if len(groups) < 2:
            yield [*step.placement(), *(f"--gres=gpu:{count}" for count in groups if count)]
            continue
        for count, nodes in groups.items():
            if names := sorted({*ask("scontrol", "show", "hostnames", nodes).split()} - {step.without_node}):
                part = Step(len(names), step.component, None).placement()
                yield [*part, f"--nodelist={','.join(names)}", f"--gres=gpu:{count}"]


class OtherNodes:
    def __init__(self, plan: Plan) -> None:
        self._orders: list[int] = []
        self._unread, self._answers, self._all_ended = b"", -1, False
        steps = steps_for(os.environ)
        without_gpus = [[*step.placement(), gpus.NO_GPUS] for step in steps]
        if not gpus.may_overlap(os.environ):
            lines = self._start_all(plan, without_gpus)
        elif not gpus.has_gpus(os.environ):
            lines = self._start_all(plan, map(Step.placement, steps))
        elif READY not in (lines := self._start_all(plan, _with_gpus(steps))) and self._all_ended:
            # Slurm refused. The nodes' own memory is still worth having.
            for descriptor in self.descriptors:
                os.close(descriptor)
            self._orders = []
            lines = self._start_all(plan, without_gpus)
        if missing := plan.other_nodes - lines.count(READY):
            cause = next((line.decode(errors="replace") for line in lines if line != READY), "no answer yet")
            say(f"{counted(missing, 'node')} may go unrecorded ({cause}). The job is not affected.")

    @property
    def descriptors(self) -> list[int]:
        return [self._answers, *self._orders]

    def stop(self, exit: Exit) -> None:
        for orders in self._orders:
            with suppress(OSError):
                os.write(orders, json.dumps(exit._replace(peak_resident_bytes=None)).encode())
            os.close(orders)

    def summaries(self) -> list[Summary]:
        """Waits for srun to end too, so that Slurm has no step left to cancel."""
        summaries = []
        for line in self._read(FINISH_SECONDS):
            with suppress(ValueError, TypeError):
                summaries.append(Summary(*json.loads(line)))
        return summaries

    def _start_all(self, plan: Plan, placements: Iterable[list[str]]) -> list[bytes]:
        self._answers, answers = os.pipe()
        try:
            for placement in placements:
                self._start(plan, placement, answers)
        except OSError as error:
            self._unread = f"srun: {error.strerror}\n".encode()
        os.close(answers)
        return self._read(_START_SECONDS, plan.other_nodes)

    def _start(self, plan: Plan, placement: list[str], answers: int) -> None:
        environment = {
            name: value
            for name, value in os.environ.items()
            if name in _KEPT or not name.startswith(_DROPPED_PREFIXES)
        }
        environment[PLAN_VARIABLE] = json.dumps(plan.to_arguments())
        if gpus.NO_GPUS in placement and gpus.has_gpus(os.environ):
            environment[gpus.WITHHELD_VARIABLE] = "1"
        command = ["srun", *_STEP_OPTIONS, *placement, *python_command(NODE_ENTRY)]
        orders, sending = os.pipe()
        self._orders.append(sending)
        actions = [(os.POSIX_SPAWN_DUP2, *pair) for pair in ((orders, 0), (2, 1), (answers, 2))]
        try:
            os.posix_spawnp("srun", command, environment, file_actions=actions, setpgroup=0, setsigmask=())
        finally:
            os.close(orders)

    def _read(self, seconds: float, nodes: int | None = None) -> list[bytes]:
        """Until so many nodes are ready, or all sruns have ended."""
        deadline = time.monotonic() + seconds
        while nodes is None or self._unread.count(READY + b"\n") < nodes:
            ready = select.select([self._answers], [], [], max(0.0, deadline - time.monotonic()))[0]
            if not ready or not (chunk := os.read(self._answers, 1 << 16)):
                self._all_ended = bool(ready)
                break
            self._unread += chunk
        *lines, self._unread = self._unread.split(b"\n")
        return lines
