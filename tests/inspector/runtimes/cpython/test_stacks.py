"""Frames of every release, against py-spy and against what the interpreter itself says."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from jobmem_exporter.recording.inspection import ProgramRecord
from jobmem_inspector.process.memory import Memory
from jobmem_inspector.runtimes.cpython import finding
from jobmem_inspector.runtimes.cpython.finding import find_interpreter
from jobmem_inspector.runtimes.cpython.layout import candidates
from jobmem_inspector.runtimes.cpython.loops import in_loop
from jobmem_inspector.runtimes.cpython.origins import source_of
from jobmem_inspector.runtimes.cpython.summary import summarise
from jobmem_inspector.runtimes.cpython.threads import Threads
from jobmem_inspector.runtimes.interface import Refusal
from jobmem_inspector.runtimes.registry import describe
from tests.support import need, need_root, wait_for
from tests.support.pythons import every_python, python_of
from tests.support.targets import opened

PADDING = "\n" * 300 + "        x = [x, 1]\n" * 120
JOB = f"""
import os, queue, sys, threading
arrived, never = queue.SimpleQueue(), queue.SimpleQueue()
def stay():
    arrived.put(0)
    never.get(
    )
def générateur():
    yield stay()
def long_loop(x=0):
    for turn in range(200):  # often enough to be specialised{PADDING}
        x = 0
        if turn == 199:
            stay()
def after_loop():
    for _ in range(3):
        pass
    try:
        stay()
    finally:
        pass
class Model:
    def forward(self):
        while True:
            list(map(lambda _: next(générateur()), [0]))
for work in (long_loop, after_loop, Model().forward):
    threading.Thread(target=work, daemon=True).start()
    arrived.get()
os.write(1, b"\\n")
os.read(0, 1)
while True:
    pass
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "job.py").write_text(JOB, encoding="utf-8")
    return tmp_path / "job.py"


def stacks(python):
    def settled():
        python.memory.forget()
        found = [python.frames(thread.frame_address) for thread in python.threads()]
        lines = {frames[-1].line for frames in found if frames}
        return found if lines == {6, JOB.splitlines().index("os.read(0, 1)") + 1} else None

    return wait_for(settled, "every thread to wait", 10)


@every_python
def test_every_threads_stack_is_as_py_spy_sees_it(release, script):
    with opened("-I", script, python=python_of(release)) as (process, target):
        ours = stacks(target.python)
        dump = [Path(sys.executable).with_name("py-spy"), "dump", "--json", "--pid", str(process.pid)]
        theirs = json.loads(subprocess.check_output(dump))
        assert sorted(
            [(f.code.file, f.code.name, f.line) for f in reversed(frames)] for frames in ours
        ) == sorted([(f["filename"], f["name"], f["line"]) for f in thread["frames"]] for thread in theirs)
        assert len(ours) == 4 and [frame.code.name for frame in ours[0]] == ["<module>"]
        looping = {
            f.code.name.rpartition(".")[2] for frames in ours for f in frames if in_loop(target.python, f)
        }
        assert looping == {"long_loop", "forward"}
        version = subprocess.check_output([python_of(release), "-V"], text=True).split()[1]
        assert describe(target) == ProgramRecord("python", version, "job.py")


@every_python
def test_a_script_with_no_suffix_is_the_users(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train").write_text("import os\nos.write(1, b'\\n'); os.read(0, 1)\n")
    with opened("train", python=python_of(release)) as (_, target):
        ((frame,),) = (stack.frames for stack in target.runtime.stack_reader().read(False))
    assert (frame.file, frame.line, frame.origin) == ("train", 2, "user")


CALLBACK = """
import sys
def step(number):
    print(flush=True); sys.stdin.readline()
    print(flush=True); sys.stdin.readline()
list(map(step, range(9)))
"""


def test_a_function_that_native_code_calls_again_and_again_is_in_a_loop(tmp_path):
    (script := tmp_path / "job.py").write_text(CALLBACK)
    with opened(script) as (job, target):
        repeats = []
        for _ in range(6):
            target.python.memory.forget()
            frames = target.python.frames(next(iter(target.python.threads())).frame_address)
            repeats.append(summarise(target.python, frames, True, False).frames[-1].in_loop)
            print(file=job.stdin, flush=True)
            job.stdout.readline()
    assert repeats == [False] * 4 + [True] * 2


PICKLED = """
import cloudpickle, sys
def step():
    print(flush=True); sys.stdin.readline()
cloudpickle.loads(cloudpickle.dumps(step))()
"""


@pytest.mark.parametrize("file", ["job.py", "<string>"])
def test_a_function_that_came_through_cloudpickle_is_still_the_users(file, tmp_path):
    (script := tmp_path / "job.py").write_text(PICKLED)
    with opened(*([script] if file == "job.py" else ["-c", PICKLED])) as (_, target):
        frames = target.python.frames(next(iter(target.python.threads())).frame_address)
        last = summarise(target.python, frames, True, False).frames[-1]
    assert (last.file, last.line, last.function, last.origin) == (file, 4, "step", "user")


def test_a_program_that_links_python_as_a_library(script, tmp_path):
    home = Path(python_of("3.9")).resolve().parents[1]
    source = (
        "int Py_BytesMain(int, char **); int main(int n, char **words) { return Py_BytesMain(n, words); }"
    )
    linking = [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-lpython3.9"]
    compiler = [need("gcc", "gcc"), "-xc", "-", "-o", tmp_path / "solver", *linking]
    subprocess.run(compiler, input=source, text=True, check=True)
    with opened(f"PYTHONHOME={home}", tmp_path / "solver", script, python="env") as (_, target):
        assert target.python.version[:2] == (3, 9) and len(stacks(target.python)) == 4


BUSY_THREAD = """
import threading, time
def spin():
    print(flush=True)
    while True: pass
for _ in range(3):
    threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
threading.Thread(target=spin, daemon=True).start()
input()
"""


def busy_thread(python):
    def found():
        first, *others = threads.read(main_running=False) or [None]
        return (
            first
            and first.running
            and not first.main
            and others  # The main thread's stack can change as it is read, until it has come to rest.
            and [first.frames[-1].function, *(r.main for r in others)]
        )

    threads = Threads(python)
    return wait_for(found, "the thread to be seen running", 10)


@pytest.mark.parametrize("release", ["3.9", "3.13"])
def test_the_thread_at_work_comes_first(release):
    with opened("-c", BUSY_THREAD, python=python_of(release)) as (_, target):
        assert busy_thread(target.python) == ["spin", True]


@pytest.mark.parametrize("release", ["3.10", "3.12"])
def test_a_python_that_exists_only_in_other_mount_and_pid_namespaces(release, tmp_path):
    need_root("to make namespaces")
    home = Path(python_of(release)).resolve().parents[1]
    inside = f'mount --bind {home} {tmp_path} && exec {tmp_path}/bin/python -c "$0"'
    contained = ["--mount", "--pid", "--fork", "--kill-child", "sh", "-c", inside, BUSY_THREAD]
    with opened(*contained, python=need("unshare", "util-linux")) as (process, _):
        memory = Memory(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()))
        assert not os.listdir(tmp_path)
        assert busy_thread(find_interpreter(memory)) == ["spin", True]
        memory.close()


@pytest.mark.parametrize(
    "field",
    [
        "PyInterpreterState.sysdict",
        "PyThreadState.interp",
        "PyCodeObject.co_filename",
        "sizeof PyASCIIObject",
    ],
)
def test_a_layout_that_does_not_fit_is_refused(field, monkeypatch):
    with opened("-c", "print(flush=True); input()", python=python_of("3.12")) as (_, target):
        moved = [{**layout, field: layout[field] + 8} for layout in candidates(target.python.version)]
        monkeypatch.setattr(finding, "candidates", lambda _: moved)
        with pytest.raises(Refusal, match="unknown-layout"):
            find_interpreter(target.memory)
        monkeypatch.setattr(finding, "candidates", lambda _: [])
        with pytest.raises(Refusal, match="unsupported-python"):
            find_interpreter(target.memory)


def test_offsets_that_moved_in_a_patch_release_are_taken_from_the_interpreter(monkeypatch):
    with opened("-c", "print(flush=True); input()", python=python_of("3.13")) as (_, target):
        right = target.python.layout
        moved = {
            name: offset + 64 for name, offset in right.items() if name.startswith("PyInterpreterState.")
        }
        monkeypatch.setattr(finding, "candidates", lambda _: [{**right, **moved}])
        assert find_interpreter(target.memory).modules_address == target.python.modules_address


def test_another_program_is_native():
    with opened("-c", "echo; read line", python="sh") as (_, target):
        assert target.runtime is None and describe(target).language == "native"


def test_libraries_and_their_versions_but_no_argument():
    import numpy
    import yaml

    with opened("-c", "import json, numpy, yaml; print(flush=True); input()", "SECRET") as (_, target):
        program = vars(target.runtime.describe(with_libraries=True))
    assert program["libraries"] == {"numpy": numpy.__version__, "yaml": yaml.__version__}
    assert "SECRET" not in str(program)


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("/home/ann/secret-project/train.py", ("train.py", "user", None)),
        ("/env/lib/python3.12/site-packages/torch/nn/module.py", ("torch/nn/module.py", "library", "torch")),
        ("/usr/lib/python3/dist-packages/six.py", ("six.py", "library", "six")),
        ("/usr/lib64/python3.9/json/decoder.py", ("json/decoder.py", "standard", None)),
        ("<frozen importlib._bootstrap>", ("<frozen importlib._bootstrap>", "standard", None)),
        ("<ipython-input-7-0a1b2c>", ("notebook cell 7", "user", None)),
        ("/tmp/ipykernel_41/1896.py", ("notebook cell", "user", None)),
        ("<lambdifygenerated-SECRET>", ("<generated>", "standard", None)),
        ("rule for SECRET", ("<generated>", "standard", None)),
        ("steps/load.py", ("load.py", "user", None)),
        ("/home/ann/bin/train", ("train", "user", None)),
    ],
)
def test_what_a_file_is_called(path, source):
    assert source_of(path) == source
