"""The extra job step that runs one recorder on each of a job's other nodes.

The step's input tells the recorders how the job ended, and they answer on its error stream, among
Slurm's own remarks, which the user is spared. Its output is their warnings, and goes to the job's log.
"""

import json
import os
import select
import time
from collections.abc import Mapping
from contextlib import suppress

from jobmem_exporter.base.endings import Exit
from jobmem_exporter.base.schedulers import whole_number
from jobmem_exporter.base.text import counted
from jobmem_exporter.launch import NODE_ENTRY, python_command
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
# Slurm 22.05. Before it an overlapping step would hold the GPUs, so there it goes without seeing them.
_OVERLAPS_GPUS_FROM_PROTOCOL = 38 << 8
# srun would apply the job's other settings, such as tasks per GPU, to our step.
_DROPPED_PREFIXES = ("SLURM_", "SRUN_", "_SLURM_")
_KEPT = ("SLURM_JOB_ID", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTER_NAME", "SLURM_JWT")


def steps_for(environment: Mapping[str, str]) -> list[tuple[int, list[str]]]:
    """Each step's number of nodes, and its options. A heterogeneous job needs one for each component."""
    components = whole_number(environment.get("SLURM_HET_SIZE"))
    protocol = whole_number((environment.get("SLURM_WORKING_CLUSTER", "") + ":::").split(":")[3])
    gres = ["--gres=none"] if protocol and protocol < _OVERLAPS_GPUS_FROM_PROTOCOL else []
    steps = []
    for number in range(components or 1):
        suffix, where = (f"_HET_GROUP_{number}", [f"--het-group={number}"]) if components else ("", [])
        nodes = whole_number(environment.get(f"SLURM_JOB_NUM_NODES{suffix}")) or 0
        if number == 0 and "SLURMD_NODENAME" in environment:  # Not so in salloc's shell on a login node.
            nodes, where = nodes - 1, [*where, f"--exclude={environment['SLURMD_NODENAME']}"]
        if nodes > 0:
            steps.append((nodes, [*where, f"--nodes={nodes}", f"--ntasks={nodes}", *gres]))
    return steps


class OtherNodes:
    def __init__(self, plan: Plan) -> None:
        self._orders: list[int] = []
        self._unread = b""
        self._answers, answers = os.pipe()
        try:
            for _, placement in steps_for(os.environ):
                self._start(plan, placement, answers)
        except OSError as error:
            self._unread = f"srun: {error.strerror}\n".encode()
        os.close(answers)
        lines = self._read(_START_SECONDS, plan.other_nodes)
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

    def _start(self, plan: Plan, placement: list[str], answers: int) -> None:
        environment = {
            name: value
            for name, value in os.environ.items()
            if name in _KEPT or not name.startswith(_DROPPED_PREFIXES)
        }
        environment[PLAN_VARIABLE] = json.dumps(plan.to_arguments())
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
                break
            self._unread += chunk
        *lines, self._unread = self._unread.split(b"\n")
        return lines
