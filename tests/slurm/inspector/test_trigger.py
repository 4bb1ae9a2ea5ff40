"""Whom the trigger asks and when. The processes are real; their sizes and the clock are made up."""

import json
import os
import stat
import subprocess
import sys

import pytest

from jobmem_exporter.base.sample import (
    GpuSample,
    JobSample,
    ProcessIdentity,
    ProcessSample,
    ProcessUsage,
    Sample,
)
from jobmem_exporter.base.units import MIB
from jobmem_slurm.inspector.environment import environment
from jobmem_slurm.inspector.probe_signal import _ignores_hook
from jobmem_slurm.inspector.schedule import Trigger
from tests.support import wait_for

WAITS = "print(flush=True); input()"


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*command, **variables):
        variables = os.environ | environment(os.environ, str(tmp_path)) | variables
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen(command or [sys.executable, "-c", WAITS], env=variables, **pipes))
        started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def sample(sizes, role="worker"):
    nothing = ProcessUsage(*[0] * len(ProcessUsage._fields))
    processes = [
        ProcessSample(
            ProcessIdentity(pid, 0, 1, "python", role, None), nothing._replace(held_bytes=int(size))
        )
        for pid, size in sizes.items()
    ]
    job = JobSample(*[0] * len(JobSample._fields))
    return Sample(*[{"job": job, "processes": processes}.get(field) for field in Sample._fields])


def observe(folder, seconds, sizes_at, name="node", every=1):
    trigger = Trigger(str(folder / name))
    for second in range(0, seconds, every):
        trigger.observe(second, sample(sizes_at(second)))
    return records(folder, name, "ask", "obstacle")


def records(folder, name, *kinds):
    lines = [line for path in folder.glob(f"{name}.probe.*.jsonl") for line in path.read_text().splitlines()]
    return [record for record in map(json.loads, lines) if record["kind"] in kinds]


def test_a_flat_job_is_left_alone(tmp_path, start):
    pid = start().pid
    assert observe(tmp_path, 600, lambda second: {pid: 500 * MIB}) == []


def test_one_of_several_like_growers_is_asked_again_and_again(tmp_path, start):
    flat, *growing = (start().pid for _ in range(4))
    asks = observe(tmp_path, 60, lambda at: {flat: 0} | {pid: (at + (at + pid) % 2) * MIB for pid in growing})
    assert len(asks) >= 6
    assert len({ask["pid"] for ask in asks}) == 1 and asks[0]["pid"] in growing


def test_looks_thin_out_but_go_on_for_days(tmp_path, start):
    pid = start().pid
    times = [ask["time_s"] for ask in observe(tmp_path, 200_000, lambda at: {pid: at * MIB}, every=20)]
    assert len(times) < 60 and times[-1] > 140_000


def test_growth_that_starts_late_is_looked_at_soon_and_often(tmp_path, start):
    pid = start().pid
    asks = observe(tmp_path, 3030, lambda at: {pid: (min(at, 100) + 5 * max(at - 3000, 0)) * MIB})
    assert sum(ask["time_s"] > 3000 for ask in asks) >= 4


def test_growth_on_a_gpu_alone_is_looked_into(tmp_path, start):
    pid, trigger = start().pid, Trigger(str(tmp_path / "node"))
    for second in range(10):
        trigger.observe(second, sample({pid: 0}), [GpuSample("id", "gpu", None, None, {pid: second * MIB})])
    assert len(records(tmp_path, "node", "ask")) == 3


def test_tasks_that_share_a_folder_get_their_own_answers(tmp_path, start):
    for name in ("first", "second"):
        pid = start().pid
        (ask,) = observe(tmp_path, 4, lambda at, pid=pid: {pid: at * MIB}, name)
        (look,) = wait_for(lambda name=name: records(tmp_path, name, "look"), "an answer")
        assert (look["token"], look["ask"]) == (ask["token"], ask["ask"])
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("*.jsonl")} == {0o600}


@pytest.mark.parametrize(
    ("command", "variables", "reason"),
    [
        (["sh", "-c", "trap 'echo signalled' URG; echo; read line"], {}, "not-python"),
        ([sys.executable, "-uI", "-c", WAITS], {}, "isolated"),
        ([sys.executable, "-c", WAITS, "-I"], {"PYTHONPATH": "/elsewhere"}, "path-replaced"),
        (
            [sys.executable, "-c", "import os; os.execlp('sh', 'sh', '-c', 'echo; read line')"],
            {},
            "not-python",
        ),
    ],
)
def test_a_process_with_no_probe_is_not_signalled_and_the_reason_is_noted_once(
    tmp_path, start, command, variables, reason
):
    process = start(*command, **variables)
    noted = observe(tmp_path, 30, lambda at: {process.pid: at * MIB})
    assert [(record["kind"], record["reason"]) for record in noted] == [("obstacle", reason)]
    assert process.communicate(b"\n")[0] == b""


@pytest.mark.parametrize(
    ("arguments", "ignores"),
    [
        ("-E x.py", True),
        ("-X dev -S x.py", True),
        ("-WIgnore x.py", False),
        ("-m pip -I", False),
        ("x -I", False),
    ],
)
def test_only_the_interpreters_own_options_count(arguments, ignores):
    assert _ignores_hook(arguments.encode().split()) is ignores


def test_a_folder_that_cannot_be_written_and_a_process_that_is_gone_raise_nothing(tmp_path, start):
    pid, gone = start().pid, start()
    gone.kill()
    gone.wait()
    assert observe(tmp_path / "missing", 10, lambda at: {pid: at * MIB}) == []
    assert observe(tmp_path, 10, lambda at: {gone.pid: at * MIB}) == []
