"""Slurm's own record of how a job ended, for when a recording stops short or cannot tell.

Its memory figures are not used: MaxRSS is one task's, polled, and differs with each site's plugin.
"""

import os
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from jobmem_analysis.model.run import Ending, Task
from jobmem_exporter.base.schedulers import whole_number

_FIELDS = "JobIDRaw,State,ExitCode,Start,End,TimelimitRaw"
_COMMAND = ("sacct", "--duplicates", "--noheader", "--parsable2", f"--format={_FIELDS}")
_ENDINGS: dict[str, Ending] = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "OUT_OF_MEMORY": "oom-kill",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "CANCELLED": "cancelled",
    "PREEMPTED": "cancelled",
    "REQUEUED": "requeued",
    "NODE_FAIL": "node-failure",
    "BOOT_FAIL": "node-failure",
    "RUNNING": "running",
    "SUSPENDED": "running",
}
_IMPOSED = ("oom-kill", "timeout", "cancelled", "requeued", "node-failure")
_ANSWER_SECONDS = 5
_JOBS_PER_CALL = 1000
# How far a node's clock may be from the controller's; Slurm's credentials fail beyond it.
_CLOCK_SKEW_SECONDS = 300


@dataclass(frozen=True)
class Attempt:
    job_id: str
    state: str
    ending: Ending
    exit_code: int | None
    started_at: int | None
    ended_at: int | None
    time_limit_seconds: int | None


def parse_attempts(text: str) -> list[Attempt]:
    """A step's line follows its job's. A kill for memory in any step is the job's ending."""
    attempts: list[Attempt] = []
    for line in text.splitlines():
        fields = line.split("|")
        if len(fields) != len(_FIELDS.split(",")):
            continue
        name, state, status, start, end, minutes = fields
        (job_id, _, step), state = name.partition("."), state.partition(" ")[0]
        ending = _ENDINGS.get(state, "unknown")
        if not step:
            limit = whole_number(minutes)
            code = whole_number(status.removesuffix(":0")) if ending in ("completed", "failed") else None
            times = whole_number(start), whole_number(end)
            attempts.append(Attempt(job_id, state, ending, code, *times, limit * 60 if limit else None))
        elif ending == "oom-kill" and attempts and attempts[-1].job_id == job_id and attempts[-1].ended_at:
            attempts[-1] = replace(attempts[-1], ending=ending)
    return attempts


def read_attempts(job_ids: Iterable[str]) -> list[Attempt]:
    """Empty where there is no sacct, or no accounting behind it."""
    wanted, attempts = sorted(set(job_ids)), []
    for start in range(0, len(wanted), _JOBS_PER_CALL):
        jobs = ",".join(wanted[start : start + _JOBS_PER_CALL])
        try:
            answer = subprocess.run(
                [*_COMMAND, f"--jobs={jobs}"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                env=os.environ | {"SLURM_TIME_FORMAT": "%s"},
                timeout=_ANSWER_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired):
            break
        attempts += parse_attempts(answer.stdout)
    return attempts


def attempt_of(task: Task, attempts: Sequence[Attempt]) -> Attempt | None:
    """By time as well as by ID, since requeues share an ID, IDs wrap, and other clusters have them too."""
    began = task.started_at or 0.0

    def seconds_outside(attempt: Attempt) -> float:
        return max((attempt.started_at or 0) - began, began - (attempt.ended_at or began))

    same = [attempt for attempt in attempts if attempt.job_id == task.job_id and attempt.started_at]
    nearest = min(same, key=seconds_outside, default=None)
    return nearest if nearest and seconds_outside(nearest) <= _CLOCK_SKEW_SECONDS else None


def with_accounting(task: Task, attempts: Sequence[Attempt], whole_job: bool) -> Task:
    """A job's exit code says nothing of one command in it, but what ended the job ended the command."""
    attempt = attempt_of(task, attempts)
    if attempt is None:
        return task
    if task.time_limit_seconds is None and attempt.time_limit_seconds and attempt.started_at:
        deadline_at = attempt.started_at + attempt.time_limit_seconds
        task = replace(task, time_limit_seconds=deadline_at - (task.started_at or attempt.started_at))
    cut_short = task.ending in ("unknown", "running")
    if attempt.ending in ("completed", "failed") and cut_short:
        if not whole_job:
            return replace(task, ending="unknown")
        return replace(task, ending=attempt.ending, exit_code=attempt.exit_code)
    if attempt.ending in _IMPOSED and (task.ending != "bus-error" or attempt.ending == "oom-kill"):
        return replace(task, ending=attempt.ending)
    return task
