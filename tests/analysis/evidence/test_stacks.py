"""Which stack stands for growth, the peak and the kill, and how it is worded."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jobmem
from jobmem_analysis.model.inspection import Inspection
from jobmem_analysis.model.inspection.stacks import Ended, Frame, Stack, StackSample, Unread
from jobmem_analysis.readers.recording.inspection import read_inspection
from jobmem_analysis.reports.wording.stacks import call
from jobmem_exporter.base.units import MIB
from tests.support.recordings import record

MAIN, WORKER = 100, 101


def at(line, *called):
    libraries = (Frame("lib/x.py", 1, name, "library", "lib") for name in called)
    return (Frame("job.py", 90, "<module>"), Frame("job.py", line, "main"), *libraries)


def seen(line, time_s, until_s, pid=MAIN, running=True, grown_mib=0, top_mib=0, rising=False):
    counts = 10, 10 * running, grown_mib * MIB, True, top_mib * MIB, until_s if rising else None
    return StackSample(time_s, until_s, pid, at(line), *counts)


def diagnosed(sizes, inspection, ending="completed", killed_at=None):
    run = jobmem.load(record(sizes, 60))
    [task] = run.tasks
    [track] = task.tracks
    job = track.job.assign(
        oom_kills=1.0 * (track.job["time_s"] >= (killed_at or 1e9)), limit_bytes=2000.0 * MIB
    )
    task = replace(task, ending=ending, tracks=(replace(track, job=job, inspection=inspection),))
    return jobmem.diagnose(replace(run, tasks=(task,)))


def stack_of(diagnosis, moment):
    return next(stack for stack in diagnosis.worst.stacks if stack.moment == moment)


def text_of(diagnosis):
    return " ".join(str(diagnosis).split())


def test_growth_goes_to_the_line_at_work_and_not_to_the_one_that_waits():
    samples = (
        seen(5, 0, 59, running=False, grown_mib=500),
        seen(4, 0, 59, grown_mib=90),
        seen(3, 0, 59, grown_mib=9),
    )
    diagnosis = diagnosed(lambda t: [100 + 10 * t], Inspection(stacks=samples))
    assert "job.py:4 main, as the new memory came" in text_of(diagnosis)
    data = json.loads(json.dumps(diagnosis.to_dict()))["stacks"][0]
    assert (data["moment"], data["pid"], data["frames"][-1]["line"]) == ("growth", MAIN, 4)


@pytest.mark.parametrize(("in_loop", "moments"), [(True, ["peak"]), (False, ["growth", "peak"])])
def test_a_line_that_was_only_seen_waiting_has_the_growth_only_as_one_long_call(in_loop, moments):
    sample = seen(5, 0, 59, running=False, grown_mib=590)
    sample = replace(sample, frames=tuple(replace(frame, in_loop=in_loop) for frame in sample.frames))
    diagnosis = diagnosed(lambda t: [100 + 10 * t], Inspection(stacks=(sample,)))
    assert [stack.moment for stack in diagnosis.worst.stacks] == moments
    assert ("job.py:5" in text_of(diagnosis)) != in_loop


def test_a_sleep_that_waits_for_a_core_on_waking_is_not_the_line_at_work():
    sleep, work = seen(5, 0, 59, grown_mib=580, rising=True), seen(4, 0, 59, grown_mib=10)
    sleep = replace(sleep, readings=100, running_readings=40, frames=(replace(at(5)[1], in_loop=True),))
    text = text_of(diagnosed(lambda t: [100 + 10 * t], Inspection(stacks=(sleep, work))))
    assert "job.py:4 main, as the new memory came" in text and "job.py:5" not in text


@pytest.mark.parametrize("other_mib", [200, -200])
def test_no_line_has_a_growth_that_another_shares_or_gives_back(other_mib):
    busy = replace(seen(4, 0, 59, grown_mib=390), readings=500, running_readings=500)
    samples = busy, seen(3, 0, 59, grown_mib=other_mib)
    assert "Doing" not in text_of(diagnosed(lambda t: [100 + 10 * t], Inspection(stacks=samples)))


def test_a_call_is_named_only_as_far_down_as_one_function_has_the_growth():
    samples = tuple(replace(seen(4, 0, 59, grown_mib=290), frames=at(4, "fit", inner)) for inner in "ab")
    text = text_of(diagnosed(lambda t: [100 + 10 * t], Inspection(stacks=samples)))
    assert "job.py:4 main > lib.fit, as" in text


@pytest.mark.parametrize(("spike_mib", "named"), [(0, False), (900, True)])
def test_a_leak_has_a_line_for_its_peak_only_if_a_spike_set_it(spike_mib, named):
    samples = (seen(7, 49, 60, top_mib=690 + spike_mib, rising=True),)
    diagnosis = diagnosed(lambda t: [100 + 10 * t + spike_mib * (t == 50)], Inspection(stacks=samples))
    assert (diagnosis.verdict, "At peak job.py:7" in text_of(diagnosis)) == ("leak", named)


def test_the_peak_is_the_line_that_took_the_job_there():
    samples = (
        seen(2, 0, 1, top_mib=100, rising=True),
        seen(7, 29, 30, top_mib=880, rising=True),
        seen(8, 30, 33, running=False, top_mib=900),
    )
    diagnosis = diagnosed(lambda t: [900 if 30 <= t <= 33 else 100], Inspection(stacks=samples))
    assert stack_of(diagnosis, "peak").frames[-1].line == 7


def test_a_librarys_own_thread_is_no_line_for_the_peak_of_a_growth():
    frames = (Frame("threading.py", 320, "wait", "standard"),)
    sample = replace(seen(0, 58, 59, top_mib=690, rising=True), frames=frames)
    assert "At peak" not in text_of(diagnosed(lambda t: [100 + 10 * t], Inspection(stacks=(sample,))))


def test_a_healthy_jobs_report_has_no_stack_and_no_excuse():
    inspection = Inspection(stacks=(seen(2, 0, 59, rising=True),), unread=(Unread(1, WORKER, "yama", "2"),))
    text = text_of(diagnosed(lambda t: [100], inspection))
    assert "job.py:2" not in text and "Yama" not in text


def test_the_killed_worker_is_named_though_its_larger_parent_lives_on():
    samples = seen(3, 0, 59, top_mib=1200), seen(20, 29, 29.9, WORKER, rising=True)
    inspection = Inspection(
        stacks=samples, endings=(Ended(29.95, WORKER, 700 * MIB, True), Ended(60, MAIN, 0, False))
    )
    diagnosis = diagnosed(lambda t: [1200, 50][: 1 + (t < 30)], inspection, "oom-kill", killed_at=30)
    assert f"At kill job.py:20 main, in worker {WORKER} " in text_of(diagnosis)
    assert "last seen" not in text_of(diagnosis)


@pytest.mark.parametrize(
    ("sample", "pressed", "age"),
    [(seen(6, 50, 58.2, running=False), False, "0.8 s"), (seen(6, 50, 58.85, rising=True), False, "0.15 s")],
)
def test_a_rise_that_was_not_seen_gives_the_last_stack_with_its_age(sample, pressed, age):
    inspection = Inspection(stacks=(sample,), endings=(Ended(59, MAIN, 100 * MIB, pressed),))
    diagnosis = diagnosed(lambda t: [100], inspection, "oom-kill", killed_at=59)
    assert f"job.py:6 main; last seen {age} before the kill" in text_of(diagnosis)


@pytest.mark.parametrize(("earlier_line", "sure"), [(6, True), (5, False)])
def test_a_loop_that_was_not_seen_in_its_last_moments_is_only_last_seen(earlier_line, sure):
    samples = seen(earlier_line, 58, 58.8, rising=True), seen(6, 58.85, 58.9, rising=True)
    inspection = Inspection(stacks=samples, endings=(Ended(59, MAIN, 100 * MIB, True),))
    kill = stack_of(diagnosed(lambda t: [100], inspection, "oom-kill", killed_at=59), "kill")
    assert (kill.frames[-1].line, kill.sure) == (6, sure)


@pytest.mark.parametrize(("later_mib", "line"), [(30, 6), (0, 7)])
def test_a_loop_that_went_on_growing_is_named_though_the_inspector_gave_way(later_mib, line):
    adding = seen(6, 58, 58, rising=True)
    adding = replace(adding, frames=tuple(replace(frame, in_loop=True) for frame in adding.frames))
    samples = adding, seen(7, 58.1, 58.6, running=False, grown_mib=later_mib)
    kill = stack_of(diagnosed(lambda t: [100], Inspection(stacks=samples), "oom-kill", killed_at=59), "kill")
    assert (kill.frames[-1].line, kill.sure) == (line, False)


def test_a_job_that_hangs_on_after_its_idle_worker_was_killed():
    frames = (Frame("multiprocessing/connection.py", 378, "_recv", "standard"),)
    samples = (replace(seen(0, 29, 29.9, WORKER, running=False), frames=frames),)
    inspection = Inspection(stacks=samples, endings=(Ended(29.95, WORKER, 700 * MIB, True),))
    text = text_of(
        diagnosed(lambda t: [50, 60 * t + 100][: 1 + (t < 30)], inspection, "running", killed_at=30)
    )
    assert f"At kill between tasks, in worker {WORKER}" in text
    assert (
        "had a process killed for memory" in text and "is still running" in text and "it reaches" not in text
    )


def test_a_victim_that_was_not_read_lends_its_kill_to_no_other():
    inspection = Inspection(stacks=(seen(3, 0, 59),), endings=(Ended(59, MAIN, 10 * MIB, True),))
    diagnosis = diagnosed(lambda t: [10, 1900], inspection, "oom-kill", killed_at=59)
    assert "kill" not in [stack.moment for stack in diagnosis.worst.stacks]


@pytest.mark.parametrize(
    ("unread", "words"),
    [
        (Unread(1, MAIN, "yama", "1"), "only a process's ancestors may read it"),
        (Unread(1, MAIN, "yama", "3"), "ptrace_scope at 3"),
        (Unread(1, MAIN, "unsupported-python", "3.6.8"), "it is Python 3.6.8"),
        (Unread(1, MAIN, "unknown-layout", "3.13.1"), "Free-threaded"),
        (Unread(9, MAIN, "headroom"), "only stacks were read"),
    ],
)
def test_a_leak_that_could_not_be_read_says_why(unread, words):
    diagnosis = diagnosed(lambda t: [100 + 10 * t], Inspection(unread=(unread,)))
    assert words in text_of(diagnosis)
    assert diagnosis.to_dict()["unread"][0]["reason"] == unread.reason


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        (
            at(48, "wrapper", "DBSCAN.fit", "radius_neighbors", "deeper"),
            "job.py:48 main > DBSCAN.fit > radius_neighbors",
        ),
        (at(16, "Trainer.fit", "_handle_interrupt"), "job.py:16 main > Trainer.fit"),
        (at(3, "ones"), "job.py:3 main > lib.ones"),
        ((Frame("notebook cell 4", 2, "<module>"),), "notebook cell 4, line 2"),
        ((Frame("lib/x.py", 9, "serve", "library", "lib"),), "lib/x.py:9 serve"),
    ],
)
def test_the_users_line_comes_first_and_then_the_call(frames, words):
    assert call(Stack("kill", MAIN, frames)) == words


FRAME = ["job.py", 1, "main", "user", None, False]
SAMPLE = [[1], True, 1.0, 2.0, 3, 1, 5, 6, None]
ANYTHING = st.recursive(st.none() | st.floats() | st.integers() | st.text(max_size=3), st.lists, max_leaves=4)


@given(st.integers(0, len(FRAME) + len(SAMPLE) - 1), ANYTHING)
def test_a_line_with_any_field_replaced_is_read_or_left_out(place, value):
    fields = [*FRAME, *SAMPLE]
    fields[place] = value
    stacks = {"frames": {"1": fields[: len(FRAME)]}, "samples": [fields[len(FRAME) :]]}
    inspection = read_inspection([{"t": 2, "pid": MAIN, "stacks": stacks}])
    assert all(
        call(Stack("kill", MAIN, sample.frames)) and sample.readings > 0 for sample in inspection.stacks
    )


@pytest.mark.parametrize("stacks", [(), (seen(4, 0, 59, rising=True),)])
def test_a_python_that_was_killed_before_its_first_stack_says_so(stacks):
    diagnosis = diagnosed(lambda t: [100 + 30 * t], Inspection(stacks=stacks), "oom-kill", killed_at=59)
    assert ("killed before the first look" in text_of(diagnosis)) == (not stacks)
