"""Real leaks under `jobmem run`, and their fixed twins. Two jobs run at a time."""

import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ctypes.util import find_library
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

import jobmem
from tests.support import JOBMEM, missing, need, wait_for
from tests.support.native_jobs import compile_job, need_perf_events
from tests.support.pythons import python_of

HERE = Path(__file__).parent
IN_C = ("decoy", "rare", "queue", "aligned", "grown", "mapped", "large", "seldom", "brief_threads")
# A recording of this many lines is about twice as old as one in which a leak is first named.
TWIN_LINES = 20
SOLVER = """
def solve(libc): return workspace(libc)
def workspace(libc): return libc.malloc(50_000)
"""
pytestmark = pytest.mark.xdist_group("kept")


def commands(folder):
    need_perf_events()
    jemalloc = find_library("jemalloc") or missing("libjemalloc2")
    tcmalloc = find_library("tcmalloc_minimal") or missing("libtcmalloc-minimal4")
    hdf5 = subprocess.run(
        [need("pkg-config", "pkg-config"), "--cflags", "--libs", "hdf5-serial"],
        capture_output=True,
        text=True,
    )
    leaks, ocean = compile_job(HERE / "leaks.c", folder), compile_job(HERE / "ocean.f90", folder)
    frames = compile_job(HERE / "frames.c", folder, *(hdf5.stdout.split() or missing("libhdf5-dev")))
    dust = compile_job(HERE / "dust.c", folder, compiler="mpicc.openmpi")
    images = compile_job(HERE / "images.c", folder, "-shared", "-fPIC").rename(folder / "libimages.so.1")
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-np", "2"]
    (packages := folder / "site-packages").mkdir()
    (packages / "solver.py").write_text(SOLVER)
    return {
        **{kind: [leaks, kind] for kind in IN_C},
        "new": [compile_job(HERE / "objects.cpp", folder)],
        "allocate": [ocean],
        "ctypes": [sys.executable, HERE / "calls.py"],
        "library": ["env", f"PYTHONPATH={packages}", sys.executable, HERE / "calls.py", "library"],
        "generator": ["env", f"PYTHONPATH={packages}", sys.executable, HERE / "generated.py"],
        "ctypes before 3.11": [python_of("3.10"), HERE / "calls.py"],
        "shares": [leaks, "shares"],
        "registry": [compile_job(HERE / "owned.cpp", folder), "registry", "on"],
        "H5Dwrite": [frames],
        "image_flatten": [compile_job(HERE / "scans.c", folder, images)],
        "MPI_Type_contiguous": [*mpirun, dust],
        "jemalloc": ["env", f"LD_PRELOAD={jemalloc}", leaks, "touched"],
        "tcmalloc": ["env", f"LD_PRELOAD={tcmalloc}", leaks, "touched"],
        "fixed queue": [leaks, "queue", "fixed"],
        "fixed ocean": [ocean, "fixed"],
        "fixed frames": [frames, "fixed"],
        "fixed dust": [*mpirun, dust, "fixed"],
    }


class Outcome(NamedTuple):
    folder: Path
    calls: list[dict]
    report: str
    inspector_threads: int


def outcome_of(name, command, folder, abandoned):
    """Runs a job until most of its growth is explained, or a fixed twin for as long as that takes."""
    wrapped = [JOBMEM, "run", "--run-id", "job", "--", *command]
    variables = os.environ | {"JOBMEM_DIR": str(folder)}
    process = psutil.Popen(wrapped, cwd=folder, env=variables, stderr=subprocess.DEVNULL)
    is_twin, diagnosed = name.startswith("fixed"), {0}

    def count(pattern, text):
        return sum(each.read_text().count(text) for each in (folder / "job").glob(pattern))

    def settled():
        assert not abandoned.is_set() and process.poll() is None
        news = count("*.jsonl", "\n") >= TWIN_LINES if is_twin else count("*.inspection", '"kept"')
        if news in diagnosed:
            return None
        diagnosed.add(news)
        diagnosis = jobmem.diagnose(jobmem.load(folder / "job"))
        calls = [call for finding in diagnosis.to_dict()["findings"] for call in finding["kept"]]
        # The line that writes the pages is named first, and stands only until the allocating one is found.
        final = [call for call in calls if not call["touched"] or name.endswith("malloc")]
        awaits_owner = name == "registry" and not any(call["owner"] for call in calls)
        # The user's line above a library's Python code is learned after the call itself.
        awaits_line = name in ("library", "generator") and not all(call["site"] for call in calls)
        if not is_twin and (awaits_owner or awaits_line or sum(call["share"] for call in final) <= 0.8):
            diagnosed.discard(news if not diagnosis.findings else None)  # The curve may yet be too short.
            return None
        (inspector,) = (each for each in family(process) if is_inspector(each))
        return Outcome(folder / "job", calls, " ".join(str(diagnosis).split()), inspector.num_threads())

    try:
        return wait_for(lambda: settled() or time.sleep(0.3), f"the kept calls of {name}", 140)
    finally:
        for each in family(process):
            with suppress(psutil.Error):
                each.kill()
        process.wait()


def family(process):
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def is_inspector(process):
    with suppress(psutil.Error):
        return process.name().startswith("jobmem-insp") and process.parent().name() != process.name()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Returns a job's outcome by name. Meanwhile the next job runs, which the next test will want."""
    built, futures, abandoned = commands(tmp_path_factory.mktemp("programs")), {}, threading.Event()

    def outcome(name):
        for each in list(built)[list(built).index(name) :][:2]:
            if each not in futures:
                folder = tmp_path_factory.mktemp("kept")
                futures[each] = pool.submit(outcome_of, each, built[each], folder, abandoned)
        return futures[name].result()

    with ThreadPoolExecutor(2) as pool:
        yield outcome
        abandoned.set()


def marked(file, mark):
    lines = (HERE / file).read_text().splitlines()
    return file, next(at for at, line in enumerate(lines, 1) if re.search(rf"[*/!#] {mark}( \*/)?$", line))


def site_of(call):
    return call["site"]["file"], call["site"]["line"]


@pytest.mark.parametrize(
    ("name", "file"),
    [
        *((kind, "leaks.c") for kind in IN_C),
        ("new", "objects.cpp"),
        ("allocate", "ocean.f90"),
        ("ctypes", "calls.py"),
        ("library", "calls.py"),
        ("generator", "generated.py"),
        ("ctypes before 3.11", "calls.py"),
    ],
)
def test_only_the_line_whose_blocks_are_kept_is_named(run, name, file):
    _, calls, report, _ = run(name)
    assert [site_of(call) for call in calls] == [marked(file, name.split()[0])]
    assert "Kept blocks" in report and "{}:{}".format(*site_of(calls[0])) in report


def test_a_cpp_stack_is_whole_and_a_maker_is_named_with_its_caller(run):
    _, (call,), report, _ = run("new")
    assert "main" in [frame["function"] for frame in call["frames"]]
    assert call["caller"]["function"] == "mesh::pass" and ", from objects.cpp:" in report


def test_callers_are_weighed_by_bytes(run):
    calls = run("shares").calls
    assert site_of(calls[0]) == marked("leaks.c", "shares") and 0.55 < calls[0]["share"] < 0.92


def test_the_call_that_made_the_owners_leads_and_their_container_is_named(run):
    _, calls, report, _ = run("registry")
    assert site_of(calls[0]["owner"]) == marked("owned.cpp", "registry")
    assert "Kept blocks allocated at {}:{} ".format(*marked("owned.cpp", "registry")) in report
    assert "the static variable registry still leads to them" in report


@pytest.mark.parametrize(
    ("function", "file"),
    [("H5Dwrite", "frames.c"), ("image_flatten", "scans.c"), ("MPI_Type_contiguous", "dust.c")],
)
def test_a_library_is_named_by_the_function_that_the_user_calls(run, function, file):
    _, calls, report, _ = run(function)
    assert (site_of(calls[0]), calls[0]["callee"]["function"]) == (marked(file, function), function)
    assert f"blocks from {function} (lib" in report


@pytest.mark.parametrize("allocator", ["jemalloc", "tcmalloc"])
def test_under_another_allocator_the_line_that_writes_the_pages_is_named_as_such(run, allocator):
    _, calls, report, _ = run(allocator)
    assert site_of(calls[0]) == marked("leaks.c", "touched")
    assert "pages first written at leaks.c" in report


def test_no_bytes_of_a_stack_reach_the_disk(run):
    files = [each for each in run("shares").folder.iterdir() if each.is_file()]
    assert files and not any(b"CANARY" in each.read_bytes() for each in files)


@pytest.mark.parametrize("name", ["fixed queue", "fixed ocean", "fixed frames", "fixed dust"])
def test_a_fixed_twin_is_not_blamed(run, name):
    assert not (run(name).calls and "LEAK" in run(name).report)


def test_a_process_that_does_not_grow_gets_no_breakpoint(run):
    assert run("fixed ocean").inspector_threads == run("shares").inspector_threads - 1
