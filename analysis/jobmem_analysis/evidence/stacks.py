"""What the job was doing while it grew, at its peak and when it was killed."""

import signal
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jobmem_analysis.evidence.faults import fault_at_kill, fault_at_peak
from jobmem_analysis.model.columns import saw_kill, values
from jobmem_analysis.model.diagnosis import COUNTED, Finding
from jobmem_analysis.model.growth import growth_window
from jobmem_analysis.model.inspection import Inspection
from jobmem_analysis.model.inspection.stacks import Frame, Stack, StackSample, Unread
from jobmem_analysis.model.run import Task, Track

# Fewer readings than this of a thread at work do not show where it works.
_LEAST_RUNNING_READINGS = 2
# A line speaks for a growth if it has this share of what was gained at work, and the others give back
# no more than the rest. The time that a line takes says nothing of the memory that it leaves.
_GAINED_SHARE = 0.8
# On a busy machine a thread that has woken counts as running while it waits for a core, still in its sleep.
# So a stack in a loop is work only if it was running at this share of its readings.
_WORKING_SHARE = 2 / 3
# A stack is the one at the kill only if the process was seen rising in it this shortly before it was gone.
_FRESH_SECONDS = 0.5
# Where it was moving from line to line as it rose, it may have moved again unless it was seen this late.
_FRESH_AMONG_LINES_SECONDS = 0.03
# The kernel's count of kills and the victim's end may be seen this far apart.
_KILL_SLACK_SECONDS = 2.5
# A reading this close to a process's highest counts as being at its peak.
_NEAR_PEAK_SHARE = 0.95
# Every job that is killed comes near its limit, so looks that stop after this share of it need no word.
_LATE_SHARE = 0.6
# A process with less than this share of the largest one's memory is not missed.
_TRIFLING_SHARE = 0.1
# These leave the stacks readable.
_PARTLY = ("headroom", "failed", "perf-events")


def stacks_of(
    task: Task, track: Track, findings: Sequence[Finding], out_of_memory: bool
) -> tuple[Stack, ...]:
    """Returns the stacks during the growth, at the peak and at the kill, where each was seen."""
    inspection = track.inspection
    if inspection is None or not len(track.job):
        return ()
    # A request that is refused takes no time, so only the job's own traceback has its line.
    killed = (out_of_memory and not task.refusal) or signal.SIGKILL in (
        task.signal,
        (task.exit_code or 0) - 128,
    )
    finding = next((each for each in findings if each.resource not in COUNTED), None)
    # Where blocks pile up, the first to touch a new page is often a short-lived one.
    leaks = [each.explanation for each in findings if each.is_host_leak and not each.growth.jump]
    creeps = any(each and (each.kept or (each.contents and each.contents.blocks)) for each in leaks)
    samples = _without_wakings(inspection.stacks)
    found = (
        _while_growing(samples, finding) if finding else None,
        _at_peak(samples, track, None if leaks else inspection),
        (
            _at_kill(inspection, track)
            or (None if creeps else fault_at_kill(inspection, *_victim(inspection, track)))
        )
        if killed or saw_kill(track)
        else None,
    )
    return tuple(_named(stack, track) for stack in found if stack)


def unread_of(track: Track) -> tuple[Unread, ...]:
    """Returns each obstacle to reading the job, but for trifling processes and those later overcome."""
    if track.inspection is None:
        return ()
    last_read_s = {sample.pid: sample.until_s for sample in track.inspection.stacks}
    end_s = float(np.max(values(track.job, "time_s"), initial=0.0))
    sizes = track.processes.groupby("pid")["anon_bytes"].max().to_dict() if track.inspection.unread else {}
    least_bytes = _TRIFLING_SHARE * max(sizes.values(), default=0)
    # A process's last obstacle counts, as it may have been another program when it met an earlier one.
    latest = {(each.pid, each.reason in _PARTLY and each.reason): each for each in track.inspection.unread}
    lasting = [
        each
        for each in latest.values()
        if (each.reason in _PARTLY or last_read_s.get(each.pid, -1.0) < each.time_s)
        and (each.reason in _PARTLY or sizes.get(each.pid, 0) >= least_bytes)
        and (each.reason != "headroom" or each.time_s < _LATE_SHARE * end_s)
    ]
    distinct = tuple({(each.reason, each.detail): each for each in reversed(lasting)}.values())
    return distinct or _killed_unseen(track.inspection, track)


def _killed_unseen(inspection: Inspection, track: Track) -> tuple[Unread, ...]:
    """Returns an obstacle for a Python that met none, but was killed before its first stack was read."""
    if not saw_kill(track):
        return ()
    pid, killed_s = _victim(inspection, track)
    names = track.processes["name"][track.processes["pid"] == pid]
    languages = {program.language for program in inspection.programs if program.pid == pid}
    is_python = "python" in languages or (len(names) and str(names.iloc[-1]).startswith("python"))
    if pid is None or not is_python or any(sample.pid == pid for sample in inspection.stacks):
        return ()
    return (Unread(killed_s, pid, "too-brief"),)


def _without_wakings(samples: Sequence[StackSample]) -> list[StackSample]:
    """Returns the samples, with the stacks that a loop mostly waits in marked as never running."""
    lead: dict[tuple[int, tuple[Frame, ...]], float] = defaultdict(float)
    for each in samples:
        if any(frame.in_loop for frame in each.frames):
            lead[each.pid, each.frames] += each.running_readings - _WORKING_SHARE * each.readings
    return [
        replace(each, running_readings=0, rising_s=None) if lead[each.pid, each.frames] < 0 else each
        for each in samples
    ]


def _while_growing(samples: Sequence[StackSample], finding: Finding) -> Stack | None:
    """Returns the one line under which memory came and stayed. A thread that waits takes no memory."""
    start, end = growth_window(finding.growth)
    pids = {process.pid for process in finding.processes}
    within = [s for s in samples if s.until_s >= start and s.time_s <= end and (not pids or s.pid in pids)]
    sites: dict[Frame, list[StackSample]] = defaultdict(list)
    for sample in within:
        sites[own_frame(sample.frames)].append(sample)
    working = [own for own in sites.values() if sum(map(_readings_at_work, own)) >= _LEAST_RUNNING_READINGS]
    best = _main_gainer(working)
    if not best or all(sample.importing for sample in best):
        return None
    sample = max(best, key=_gain_at_work)
    own = own_frame(sample.frames)
    if own.origin == "standard":  # An event loop or a pool that waits for work is seen whenever it wakes.
        return None
    # What the line called is named only as far down as one function has the gain too.
    called = _called_from(own, sample)
    while called and not _has_the_gain(best, own, called):
        called = called[:-1]
    depth = len(sample.frames) - len(_called_from(own, sample)) + len(called)
    return Stack("growth", sample.pid, sample.frames[:depth])


def _main_gainer(groups: list[list[StackSample]]) -> list[StackSample] | None:
    """Returns the group whose net gain far outweighs what all the others gained or gave back."""
    gains = [sum(map(_gain_at_work, group)) for group in groups]
    most = max(gains, default=0.0)
    return groups[gains.index(most)] if most > _GAINED_SHARE * sum(map(abs, gains)) else None


def _called_from(own: Frame, sample: StackSample) -> list[str]:
    after = len(sample.frames) - sample.frames[::-1].index(own)
    return [frame.function for frame in sample.frames[after:]]


def _has_the_gain(samples: list[StackSample], own: Frame, called: list[str]) -> bool:
    inside = (each for each in samples if _called_from(own, each)[: len(called)] == called)
    return sum(map(_gain_at_work, inside)) > _GAINED_SHARE * sum(map(_gain_at_work, samples))


def _readings_at_work(sample: StackSample) -> int:
    """Counts the readings at which a stack was running; all of them for a growing call outside any loop."""
    in_one_call = all(frame.in_loop is False for frame in sample.frames)
    return (
        sample.readings
        if in_one_call and sample.grown_bytes > 0 and sample.readings > 2
        else sample.running_readings
    )


def _gain_at_work(sample: StackSample) -> float:
    return sample.grown_bytes * _readings_at_work(sample) / sample.readings


def own_frame(frames: tuple[Frame, ...]) -> Frame:
    """Returns the innermost frame of the user's, or else the innermost of all."""
    return next((frame for frame in reversed(frames) if frame.origin == "user"), frames[-1])


def _at_peak(samples: Sequence[StackSample], track: Track, faults: Inspection | None) -> Stack | None:
    """Returns the stack that took the job to its peak, rather than one that it then waited at."""
    times = values(track.job, "time_s")
    held = np.nan_to_num(np.fmax(values(track.job, "held_bytes"), values(track.job, "held_max_bytes")))
    row = int(np.argmax(held))
    first = int(np.argmax(held >= _NEAR_PEAK_SHARE * held[row]))
    start, end = (
        times[first - 1] if first else 0.0,
        times[row] + (_FRESH_SECONDS if row + 1 < len(times) else np.inf),
    )
    near = [sample for sample in samples if sample.until_s >= start and sample.time_s <= end]
    # A compiled process speaks for the peak if it is larger than any whose stacks were read.
    least_bytes = max([_TRIFLING_SHARE * held[row], *(sample.top_bytes for sample in near)])
    fault = fault_at_peak(faults, start - _FRESH_SECONDS, end, least_bytes) if faults else None
    if fault or not near:
        return fault
    pid = max(near, key=lambda sample: sample.top_bytes).pid
    near = [sample for sample in near if sample.pid == pid]
    rising = [sample for sample in near if sample.rising_s is not None]
    sample = max(rising or near, key=lambda sample: (sample.top_bytes, sample.running_readings))
    return Stack("peak", pid, sample.frames, sure=bool(rising))


def _at_kill(inspection: Inspection, track: Track) -> Stack | None:
    pid, killed_s = _victim(inspection, track)
    own = [
        sample
        for sample in inspection.stacks
        if sample.pid == pid and sample.time_s <= killed_s + _FRESH_SECONDS
    ]
    if pid is None or not own:
        return None
    ending = next((each for each in inspection.endings if (each.pid, each.time_s) == (pid, killed_s)), None)
    last = max(own, key=lambda sample: (sample.until_s, sample.running_readings / sample.readings))
    rising = max(own, key=lambda sample: sample.rising_s or 0.0)
    rising_s = rising.rising_s
    # Without a limit to come near, only a rise that was still going on at the last reading shows the line.
    near_limit = ending.pressed if ending and ending.pressed is not None else rising_s == last.until_s
    recent = [sample for sample in own if sample.rising_s and killed_s - sample.rising_s <= _FRESH_SECONDS]
    one_line = len({own_frame(sample.frames) for sample in recent}) == 1
    fresh_seconds = _FRESH_SECONDS if one_line else _FRESH_AMONG_LINES_SECONDS
    if rising_s is not None and near_limit and killed_s - rising_s <= fresh_seconds:
        return Stack("kill", pid, rising.frames, max(0.0, killed_s - rising_s))
    if rising_s is not None and not ending and _went_on_growing(own, rising):
        return Stack("kill", pid, rising.frames, max(0.0, killed_s - rising_s), sure=False)
    return Stack("kill", pid, last.frames, max(0.0, killed_s - last.until_s), sure=False)


def _went_on_growing(samples: Sequence[StackSample], rising: StackSample) -> bool:
    """Whether a loop's line still fed the rise when the inspector gave way. It mostly waits at another."""
    end_s, line = max(each.until_s for each in samples), own_frame(rising.frames)
    latest = [each for each in samples if each.until_s >= end_s - _FRESH_SECONDS and each.grown_bytes > 0]
    functions = ({(frame.file, frame.function) for frame in each.frames} for each in latest)
    return bool(line.in_loop) and any((line.file, line.function) in each for each in functions)


def _victim(inspection: Inspection, track: Track) -> tuple[int | None, float]:
    """Returns the largest process that ended with the first kill, or else with the job, and when it did."""
    times, kills = values(track.job, "time_s"), np.nan_to_num(values(track.job, "oom_kills"))
    row = int(np.argmax(kills > 0)) if kills.any() else len(times) - 1
    start, end = times[max(0, row - 1)] - _KILL_SLACK_SECONDS, times[row] + _KILL_SLACK_SECONDS
    last_rows = track.processes.dropna(subset="pid").drop_duplicates("process", keep="last")
    gone = last_rows[last_rows["time_s"].between(start, end)]
    sizes = np.nan_to_num(values(gone, "anon_bytes")) + np.nan_to_num(values(gone, "shmem_bytes"))
    ends = {int(pid): (float(size), float(times[row])) for pid, size in zip(gone["pid"], sizes, strict=True)}
    for ending in inspection.endings:
        if start <= ending.time_s <= end:
            ends[ending.pid] = max(ending.resident_bytes, ends.get(ending.pid, (0.0,))[0]), ending.time_s
        elif ending.time_s > end:
            ends.pop(ending.pid, None)
    pid = max(ends, key=ends.__getitem__, default=None)
    return pid, float(times[row]) if pid is None else ends[pid][1]


def _named(stack: Stack, track: Track) -> Stack:
    rows = track.processes[track.processes["pid"] == stack.pid]
    if not len(rows):
        return stack
    name, role, rank = (rows[column].iloc[-1] for column in ("name", "role", "rank"))
    return replace(stack, name=name, role=role, rank=None if np.isnan(rank) else int(rank))
