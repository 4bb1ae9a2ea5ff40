"""The process that reads the job's memory. The recorder sends it the job's status, until the job ends."""

import os
import resource
import select
import sys
import threading
from typing import NoReturn

from jobmem_exporter.base.clock import clock
from jobmem_exporter.base.units import KIB, MIB
from jobmem_exporter.recording.header import Header
from jobmem_exporter.recording.inspection import UnreadRecord
from jobmem_inspector.journal import Journal
from jobmem_inspector.native.faults.watch import FaultWatch
from jobmem_inspector.process.access.descriptors import Descriptors
from jobmem_inspector.process.access.yama import Inlets
from jobmem_inspector.scheduling.growers import Growers
from jobmem_inspector.scheduling.kept import KeptSearch
from jobmem_inspector.scheduling.processes import Processes
from jobmem_inspector.scheduling.schedule import Schedule
from jobmem_inspector.scheduling.turns import Turns
from jobmem_inspector.scheduling.workflow_rules import WorkflowRules
from jobmem_inspector.stacks.sampler import Sampler
from jobmem_inspector.status import LONGEST_STATUS_BYTES, JobStatus

# Beyond this an allocation of ours fails, and the readers start afresh.
_MOST_BYTES, _MOST_THOROUGH_BYTES = 64 * MIB, 192 * MIB
# With less headroom than the first, only stacks are read. Below the second, the readers' memory goes.
_READING_HEADROOM_BYTES, _KEEPING_HEADROOM_BYTES = 40 * MIB, 16 * MIB
_MOST_OPENED = 8


class Inspector:
    def __init__(self, journal: Journal, origin: float, descriptors: Descriptors, header: Header) -> None:
        thorough, self._shares_limit = header.explain, not header.auto_attached
        self._origin, self._descriptors, self._journal = origin, descriptors, journal
        self._processes = Processes(descriptors, self._journal)
        self._sampler, self._schedule = Sampler(self._journal, thorough), Schedule(thorough)
        self._turns = Turns(self._journal, self._seconds, thorough)
        self._growers, self._rules = Growers(), WorkflowRules(journal)
        self._kept = KeptSearch(journal, self._seconds, self._turns.right_of_way, thorough)
        self._faults = FaultWatch(self._journal, self._seconds)
        self._status: JobStatus | None = None
        self._told_of_pause = False

    def run(self) -> None:
        inputs = [0, self._descriptors.opener.fileno()] if self._descriptors.opener else [0]
        tick_s = 0.0
        while not self._turns.runaway:
            ready = select.select(inputs, [], [], max(0.0, tick_s - self._seconds()))[0]
            try:
                with self._turns.right_of_way:
                    if ready and not self._take_in(0 in ready):
                        break
                    if (now := self._seconds()) >= tick_s:
                        tick_s = now + self._sampler.tick(now, self._schedule.sustained)
                        self._mind_headroom()
            except MemoryError:
                self._turns.shed()
                tick_s = self._seconds() + 1.0
        self._sampler.finish(self._seconds())
        self._faults.finish()

    def _seconds(self) -> float:
        return clock() - self._origin

    def _take_in(self, has_status: bool) -> bool:
        """Takes in the job's latest status, and returns whether the recording goes on."""
        before, now = self._status, self._seconds()
        while has_status:  # Only the latest matters.
            if not (message := os.read(0, LONGEST_STATUS_BYTES)):
                return False
            self._status, has_status = JobStatus.decode(message), bool(select.select([0], [], [], 0)[0])
        status, processes = self._status, self._processes
        if status and status is not before:
            processes.update(now, status.members)
        processes.open_due(now, _MOST_OPENED)
        if status:
            opened = [
                (each.target, each.stacks)
                for each in processes.by_pid.values()
                if each.target and each.stacks
            ]
            self._sampler.follow(now, status, opened)
            self._faults.follow(status, processes.compiled())
        if status and status is not before:
            schedule, working = self._schedule, not self._sampler.importing
            elapsed = status.time_s - (before or status).time_s
            climbing = schedule.climbing or self._turns.has_lead
            self._turns.budget.earn(elapsed, working and schedule.sustained, working and climbing)
            self._mind_headroom()
            self._rules.update(now, processes.by_pid)
            self._visit(status)
        return True

    def _visit(self, status: JobStatus) -> None:
        opened = {pid: each.target for pid, each in self._processes.by_pid.items() if each.target}
        # Arrays can fill a pool that was reserved at the start, and the GPU's driver then sees no growth.
        members = [
            member._replace(load=member.load + self._turns.most_gpu_bytes(member.pid))
            for member in status.members
            if member.pid in opened
        ]
        growers = [opened[each.pid] for each in self._growers.update(status._replace(members=members))]
        self._kept.follow([each for each in growers if each.readable and not self._sampler.importing])
        for member, growing in self._schedule.visits(
            status._replace(members=members), self._sampler.importing
        ):
            self._turns.visit(opened[member.pid], member.held_bytes, growing)
            if self._turns.paused and not self._told_of_pause:
                self._told_of_pause = self._journal.write(status.time_s, member.pid, UnreadRecord("headroom"))

    def _mind_headroom(self) -> None:
        headroom_bytes = self._sampler.headroom_bytes if self._shares_limit else None
        self._turns.paused = headroom_bytes is not None and headroom_bytes < _READING_HEADROOM_BYTES
        self._kept.paused = self._turns.paused
        if headroom_bytes is not None and headroom_bytes < _KEEPING_HEADROOM_BYTES:
            self._turns.shed()


def main(arguments: list[str]) -> NoReturn:
    """Inspects a job, given its header, its recording's path less the suffix, its start and the inlets."""
    header, stem, origin = Header.from_argument(arguments[0]), arguments[1], float(arguments[2])
    _limit(resource.RLIMIT_DATA, _MOST_THOROUGH_BYTES if header.explain else _MOST_BYTES)
    _limit(resource.RLIMIT_CORE, 0)  # A core of ours would hold pages of the job's.
    _limit(resource.RLIMIT_NOFILE, 4096)
    threading.stack_size(2048 * KIB)
    sys.setswitchinterval(0.001)
    descriptors = Descriptors(Inlets.from_argument(arguments[3]), header.supervisor_pid)
    Inspector(Journal(stem, header), origin, descriptors, header).run()
    os._exit(0)  # without waiting for a reader


def _limit(kind: int, most: int) -> None:
    hard = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))
