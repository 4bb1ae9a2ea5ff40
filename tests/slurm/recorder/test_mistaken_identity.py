"""What looks like a kill, a release, a bus error or a cancellation, and is none."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

import jobmem
from jobmem_exporter.base.sample import GpuSample
from jobmem_exporter.base.units import MIB
from jobmem_slurm.recorder import gpu_attribution
from tests.slurm.wrapped import command, more_rows, neighbour, rows, started
from tests.support import JOBMEM, need_root, wait_for


def ending():
    return jobmem.load().tasks[0].ending


@pytest.mark.xdist_group("lab")  # Its file in /dev/shm shows in other tests' readings.
def test_a_visitor_does_not_release_files_in_shared_memory(limited, runs_folder, tmp_path):
    path = f"/dev/shm/{os.getpid()}-{tmp_path.name}"
    program = f"import os; input(); open({path!r}, 'wb').write(bytes(60 << 20)); print(flush=True); input()"
    with started(f"{program}; os.unlink({path!r})", prefix=limited) as job:
        more_rows(runs_folder)
        print(file=job.stdin, flush=True)
        job.stdout.readline()
        wait_for(lambda: rows(runs_folder)[-1]["job"][2] >= 60 * MIB, "the cgroup to count the file")
        with neighbour(limited, 100):
            more_rows(runs_folder, 3)
            assert 60 * MIB < rows(runs_folder)[-1]["job"][0] < 100 * MIB
        more_rows(runs_folder)
        job.communicate("\n")
    assert [row["totals"] for row in rows(runs_folder) if "totals" in row] == [
        "cgroup",
        "processes",
        "cgroup",
    ]


def test_a_small_job_that_fails_as_a_neighbour_is_killed_just_failed(limited, runs_folder):
    with neighbour(limited, 20):
        words = [*limited, JOBMEM, "run", "--", "sh", "-c", "read line; exit 2"]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL):
            more_rows(runs_folder)
            assert subprocess.run([*limited, sys.executable, "-c", "b'x' * (900 << 20)"]).returncode == -9
    assert ending() == "failed"


def test_filling_a_tmpfs_with_write_is_no_bus_error(tmp_path):
    need_root("to mount a tmpfs")
    program = (
        "import time\nf = open('x', 'wb', 0)\ntime.sleep(1)\nwhile f.write(bytes(9 << 20)): time.sleep(0.3)"
    )
    mount = 'mount -t tmpfs -o size=32M none "$0" && cd "$0" && exec "$@"'
    (tmp_path / "small").mkdir()
    words = ["unshare", "--mount", "sh", "-c", mount, tmp_path / "small", *command(program)]
    assert b"No space left" in subprocess.run(words, capture_output=True).stderr
    assert ending() == "failed"


def test_an_ignored_hangup_cancels_nothing_and_pkill_cannot_find_us_by_the_jobs_words(runs_folder):
    with started("input('needle'); raise SystemExit(3)", prefix=["nohup"]) as job:
        more_rows(runs_folder)
        assert "needle" not in " ".join(psutil.Process(job.pid).cmdline())
        job.send_signal(signal.SIGHUP)
        more_rows(runs_folder)
        job.communicate("\n")
    assert ending() == "failed"


def test_the_command_runs_in_a_deleted_folder(tmp_path):
    (tmp_path / "gone").mkdir()
    words = ["sh", "-c", 'cd gone; rmdir ../gone; exec "$0" run -- echo ran', JOBMEM]
    assert subprocess.run(words, cwd=tmp_path, capture_output=True).stdout == b"ran\n"


def test_gpu_memory_under_the_hosts_pids_is_unknown_and_not_zero(monkeypatch):
    monkeypatch.setattr(gpu_attribution, "_HOST_NAMESPACE", 0)
    attribution = gpu_attribution.GpuAttribution()
    sample = SimpleNamespace(processes=[(SimpleNamespace(pid=7), None)])
    theirs, ours = ([GpuSample("GPU-0", "card", 5, 9, {pid: 5})] for pid in (4242, 7))
    assert attribution.filter(sample, theirs) is None and "unattributed" in attribution.problem
    assert (attribution.filter(sample, ours), attribution.filter(sample, theirs)) == (ours, theirs)
    assert attribution.problem is None
