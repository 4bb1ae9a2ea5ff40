"""The stages of a job that runs several programs, and the one that was killed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jobmem_analysis.evidence.loading import HOLDS_ITS_INPUT
from jobmem_analysis.model.columns import kill_rows, last, process_series, values
from jobmem_analysis.model.run import Track
from jobmem_analysis.model.stages import RULE_PREFIX, Life, Stage
from jobmem_analysis.series.thresholds import BYTES
from jobmem_exporter.base.launchers import WRAPPERS
from jobmem_exporter.recording.inspection import RuleRecord

# A child makes a pipeline of its parent if it holds this share of what the largest process does.
_CHILD_SHARE = 0.5
# With less of the limit than this, a process may have been a bystander to one that no sample met.
_VICTIM_SHARE = 0.15
# The kernel counts a kill up to this many rows before or after the process is gone.
_KILL_ROWS = 2
_BETWEEN_SAMPLES_FACTOR = 1.15
_NO_STAGES = WRAPPERS | {"jobmem"}


def lives_of(track: Track) -> tuple[Life, ...]:
    """Returns the life of each working process, in order. Shells and launchers are left out."""
    frame = track.processes
    if not len(frame):
        return ()
    sizes = pd.Series(np.nan_to_num(process_series(frame, "memory")), frame.index)
    numbers = frame["process"]
    # Masks on single columns, as one on the frame would copy them all.
    first, final = ~numbers.duplicated().to_numpy(), ~numbers.duplicated(keep="last").to_numpy()
    starts = dict(zip(*_cells(frame, first, "process", "time_s"), strict=True))
    peaks = sizes.groupby(numbers).max().to_dict()
    programs = track.inspection.programs if track.inspection else ()
    scripts = {
        each.pid: each.script.rpartition("/")[2]
        for each in programs
        if each.script and each.language != "native"
    }
    lines = track.inspection.other_lines if track.inspection else ()
    rules = {line.pid: line.record for line in lines if isinstance(line.record, RuleRecord)}
    columns = _cells(frame, final, "process", "pid", "name", "role", "time_s")
    rows = sorted(zip(*columns, strict=True), key=lambda row: starts.get(row[0], 0.0))
    lives: list[Life] = []
    parents: dict[str, Life] = {}
    for number, pid, name, role, end in rows:
        if not isinstance(name, str) or name in _NO_STAGES or np.isnan(pid + number):
            continue
        parent = parents.get(name)
        is_fork = parent and parent.end_seconds >= starts[number] and (role == "worker" or pid not in scripts)
        stage, runs_script, rule = scripts.get(pid, name), pid in scripts, rules.get(pid)
        if parent and is_fork:
            runs_script = parent.runs_script
            # Rules may run the same program at once, so a name does not tell whose a process is.
            stage = stage if parent.rule_run else parent.stage
        if rule:
            stage = RULE_PREFIX + rule.name
        span, rule_run = (starts[number], end), rule.first_pid if rule else None
        lives.append(Life(stage, name, int(pid), role, *span, peaks[number], runs_script, rule_run))
        if not is_fork:
            parents[name] = lives[-1]
    return tuple(lives)


def _cells(frame: pd.DataFrame, rows: NDArray[np.bool_], *columns: str) -> list[list[Any]]:
    return [frame[name].to_numpy()[rows].tolist() for name in columns]


def is_pipeline(lives: Sequence[Life]) -> bool:
    """Whether the job ran several programs, one again and again, or a pipeline's tool."""
    mains = [life for life in lives if life.role == "main"]
    programs = {life.program for life in mains}
    if any(life.rule_run for life in lives):
        return True
    if len(programs) > 1 or programs & set(HOLDS_ITS_INPUT):
        return True
    if mains and mains[-1].start_seconds > min(life.end_seconds for life in mains):
        return True
    least_bytes = _CHILD_SHARE * max((life.peak_bytes for life in lives), default=0)
    children = (life for life in lives if life.role == "other" and life.peak_bytes >= least_bytes)
    return any(life.program != main.program for life in children for main in mains[:1])


def killed_life(track: Track, lives: Sequence[Life]) -> Life | None:
    """Returns the largest process that ended with the first kill; if none is counted, with the job."""
    seconds = values(track.job, "time_s")
    if not lives or not len(seconds):
        return None
    row = next(iter(kill_rows(track)), len(seconds) - 1)
    earliest, latest = seconds[np.clip([row - _KILL_ROWS, row + _KILL_ROWS], 0, len(seconds) - 1)]
    least_bytes = _VICTIM_SHARE * (last(values(track.job, "limit_bytes")) or 0)
    ended = [life for life in lives if earliest <= life.end_seconds <= latest]
    # One that another large program followed had finished its work.
    starts = (life.start_seconds for life in ended if life.peak_bytes >= max(least_bytes, BYTES.least))
    newest = max((start for start in starts if start <= seconds[row]), default=0.0)
    ended = [life for life in ended if life.end_seconds >= newest]
    victim = max(ended, key=lambda life: life.peak_bytes, default=None)
    if not victim or victim.program in HOLDS_ITS_INPUT:
        return victim
    return (
        victim
        if sum(life.peak_bytes for life in ended if life.stage == victim.stage) >= least_bytes
        else None
    )


def _runs(lives: Sequence[Life]) -> int:
    """Counts a stage's runs. Workers are part of their parent's, but a rule's jobs only look like workers."""
    rule_runs = {life.rule_run for life in lives if life.rule_run}
    return len(rule_runs) or sum(life.role != "worker" for life in lives) or len(lives)


def stages_of(track: Track, killed: bool) -> tuple[Stage, ...]:
    """Returns a pipeline's stages in the order in which they began; nothing for a job of one program."""
    lives = lives_of(track)
    if not is_pipeline(lives):
        return ()
    frame, victim = track.processes, killed_life(track, lives) if killed else None
    stage_of = {float(life.pid): life.stage for life in lives}
    names = frame["pid"].map(stage_of)
    sizes = pd.Series(np.nan_to_num(process_series(frame, "memory")), frame.index)
    held = sizes.groupby([frame["time_s"], names]).sum()
    peaks, at_peak = held.groupby(level=1).max(), held.xs(held.groupby(level=0).sum().idxmax()).idxmax()
    # A high-water mark has what came between samples, but counts mapped files too.
    marks = frame.groupby("pid")[["peak_bytes", "file_bytes"]].max()
    unsampled = (marks["peak_bytes"] - marks["file_bytes"]).groupby(marks.index.map(stage_of)).max()
    job_peak_bytes = track.job["held_max_bytes"].max()
    peaks = peaks.combine(unsampled.clip(upper=job_peak_bytes), np.fmax)
    if job_peak_bytes > _BETWEEN_SAMPLES_FACTOR * track.job["held_bytes"].max():
        # No sample met the peak, so only a stage's own high-water mark can claim it.
        at_peak = peaks.idxmax() if peaks.max() * _BETWEEN_SAMPLES_FACTOR >= job_peak_bytes else None
    by_stage: dict[str, list[Life]] = {}
    for life in lives:
        by_stage.setdefault(life.stage, []).append(life)
    return tuple(
        Stage(
            name,
            max(own, key=lambda life: life.peak_bytes).program,
            _runs(own),
            int(peaks.get(name, 0)),
            holds_peak=name == at_peak,
            killed=victim is not None and name == victim.stage,
        )
        for name, own in by_stage.items()
    )
