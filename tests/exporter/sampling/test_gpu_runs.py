"""GPU memory from the stand-in driver, through `jobmem run`, to the report."""

import json
import os
import subprocess
import sys

import pytest

from jobmem_exporter.base.units import GIB, MIB
from tests.exporter.driver import Driver
from tests.support import JOBMEM, jobmem

SECONDS = 20
# The job plays the driver too: `gpu`, `host` and `fault` are expressions of t, the seconds since
# its recording first showed the GPU.
JOB = """
import os, pathlib, time
MIB, scene, started, kept = 1 << 20, os.environ["NVML_SCENE"], None, []
folder = pathlib.Path(os.environ["JOBMEM_DIR"], os.environ["JOBMEM_RUN_ID"])
while (t := time.monotonic() - started if started else 0) < {seconds}:
    if not started and any(b"GPU-a" in path.read_bytes() for path in folder.glob("*.jsonl")):
        started = time.monotonic()
    gpu, fault = int({gpu}) * MIB, {fault}
    with open(scene + ".new", "w") as file:
        print("device GPU-a -1 0", gpu + (3 << 30), 80 << 30, 15 if fault == "lost" else 0, file=file)
        print("process 0 c", os.getpid(), gpu, file=file)
        print("process 0 c 1", 3 << 30, file=file)
        print(fault, file=file)
    os.replace(scene + ".new", scene)
    kept += [b"x" * MIB for _ in range(int({host}) - len(kept))]
    time.sleep(0.05)
"""
CASES = {
    "gpu-leak": {"gpu": "2048 + 100 * t"},
    "staircase": {"gpu": "2048 + sum(512 for step in (0.5, 1, 2, 3.5, 6) if t > step)"},
    "host-leak": {"host": "10 * t"},
    "lost": {"host": "10 * t", "fault": "'lost' if t > 8 else ''"},
    "hang": {"host": "10 * t", "fault": "'hang' if t > 8 else ''"},
}

pytestmark = pytest.mark.xdist_group("gpu-runs")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """All at once, as they mostly sleep. Gives each case's JSON report and the job's error log."""
    folder = tmp_path_factory.mktemp("gpu-runs")
    recordings = {"JOBMEM_DIR": str(folder / "runs")}
    jobs, results = {}, {}
    for name, case in CASES.items():
        with pytest.MonkeyPatch.context() as patch:
            Driver(folder / name, patch).show()
            code = JOB.format(**{"seconds": SECONDS, "gpu": 2048, "host": 50, "fault": "''", **case})
            command = [JOBMEM, "run", "--run-id", name, "--", sys.executable, "-c", code]
            jobs[name] = subprocess.Popen(
                command, stderr=subprocess.PIPE, text=True, env=os.environ | recordings
            )
    for name, job in jobs.items():
        log = job.communicate()[1]
        assert job.returncode == 0, log
        report = jobmem("report", name, "--json", env=os.environ | recordings, check=True)
        results[name] = json.loads(report.stdout), " ".join(log.split())
    return results


def leaks(report):
    return [finding["resource"] for finding in report["findings"] if finding["verdict"] == "leak"]


def test_a_gpu_leak_is_reported_with_its_rate_and_process(runs):
    report, log = runs["gpu-leak"]
    assert (report["verdict"], leaks(report)) == ("leak", ["gpu"])
    assert report["findings"][0]["rate_per_second"] == pytest.approx(100 * MIB, rel=0.1)
    assert [process["role"] for process in report["findings"][0]["processes"]] == ["main"]
    assert report["peak_held_bytes"] < GIB
    assert "GPU" in log


def test_a_caching_allocators_staircase_is_no_leak(runs):
    report, _ = runs["staircase"]
    assert report["verdict"] == "stable"


def test_a_host_leak_says_that_the_gpu_is_flat(runs):
    report, log = runs["host-leak"]
    assert leaks(report) == ["anon"]
    assert "GPU flat" in log


@pytest.mark.parametrize(("case", "explanation"), [("lost", "GPU is lost"), ("hang", "driver hung")])
def test_a_failing_gpu_costs_only_its_own_figures_and_is_explained(runs, case, explanation):
    report, log = runs[case]
    assert (leaks(report), report["ending"]) == (["anon"], "completed")
    assert explanation in log
