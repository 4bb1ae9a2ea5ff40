"""Totals are right: real processes that share, copy and hide memory in every way we know of."""

import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest

import jobmem
from jobmem_exporter.base.units import MIB
from tests.slurm.wrapped import more_rows, neighbour, started
from tests.support import JOBMEM, wait_for

PRELUDE = """
import ctypes, mmap, os, sys, time
MIB = 1 << 20
def pause():
    print(flush=True)
    sys.stdin.readline()
def in_child(work, stay=False):
    done, finished = os.pipe()
    if (pid := os.fork()) == 0:
        kept = work()
        os.write(finished, b"x")
        while stay and os.getppid() == parent:
            time.sleep(0.1)
        os._exit(0)
    os.read(done, 1)
    stay or os.waitpid(pid, 0)
def touch(view):
    for offset in range(0, len(view), 4096):
        view[offset] = 1
    return view
parent = os.getpid()
"""


@contextmanager
def stages(program, **options):
    with started(PRELUDE + textwrap.dedent(program), **options) as job:
        job.stdout.readline()
        yield job
        job.communicate("\n" * 5)


def advance(job):
    job.stdin.write("\n")
    job.stdin.flush()
    job.stdout.readline()


def latest(runs_folder):
    more_rows(runs_folder, 3)
    run = jobmem.load()
    row = run.job.iloc[-1]
    return row, run.processes[run.processes["time_s"] == row["time_s"]]


def test_forked_workers_count_shared_pages_once_and_copies_in_full(runs_folder):
    program = """
        heap = touch(mmap.mmap(-1, 200 * MIB, flags=mmap.MAP_PRIVATE))
        for _ in range(3):
            in_child(lambda: None, stay=True)
        pause()
        in_child(lambda: touch(memoryview(heap)[: 100 * MIB]), stay=True)
        pause()
    """
    with stages(program) as job:
        row, processes = latest(runs_folder)
        assert processes["anon_bytes"].sum() > 800 * MIB
        assert row["held_bytes"] == pytest.approx(208 * MIB, rel=0.05)
        assert sorted(processes["role"]) == ["main", "worker", "worker", "worker"]
        advance(job)
        row, processes = latest(runs_folder)
        assert row["held_bytes"] == pytest.approx(309 * MIB, rel=0.05)
        workers = processes[processes["role"] == "worker"]
        assert workers["held_bytes"].max() == pytest.approx(100 * MIB, rel=0.1)
        assert processes["held_bytes"].sum() == row["held_bytes"]


@pytest.mark.parametrize(
    "holding",
    [
        "fd = ctypes.CDLL(None).memfd_create(b'x', 0); os.posix_fallocate(fd, 0, 64 * MIB)",
        "fd = os.open('/dev/shm', os.O_TMPFILE | os.O_RDWR); os.posix_fallocate(fd, 0, 64 * MIB)",
        "view = touch(mmap.mmap(-1, 64 * MIB)); in_child(lambda: touch(view), stay=True)",
    ],
)
def test_shared_memory_counts_once_however_it_is_held(holding, runs_folder):
    with stages(f"pause(); {holding}; pause()") as job:
        more_rows(runs_folder)
        advance(job)
        row, processes = latest(runs_folder)
        assert row["shmem_bytes"] == pytest.approx(64 * MIB, rel=0.02)
        assert processes.set_index("role")["held_shmem_bytes"]["main"] == row["shmem_bytes"]


@pytest.mark.xdist_group("lab")  # Not while the lab's jobs release hundreds of MiB of shared memory.
def test_a_mapping_that_only_an_exited_worker_touched_counts(runs_folder):
    with stages("pause(); view = mmap.mmap(-1, 256 * MIB); in_child(lambda: touch(view)); pause()") as job:
        more_rows(runs_folder)
        advance(job)
        row, processes = latest(runs_folder)
        assert processes["shmem_bytes"].sum() == 0
        # It is inferred from the node's counter, which other tests move too.
        assert 128 * MIB < row["shmem_bytes"] <= 256 * MIB


def test_orphans_are_followed(runs_folder):
    program = """
        hold, _ = os.pipe()
        def leave_orphan():
            if os.fork() == 0:
                os.setsid()
                os.close(_)
                kept = b"x" * (80 * MIB)
                os.write(1, b"\\n")
                os.read(hold, 1)
                os._exit(0)
        in_child(leave_orphan)
        sys.stdin.readline()
    """
    with stages(program):
        row, processes = latest(runs_folder)
        assert len(processes) == 2
        assert row["held_bytes"] > 80 * MIB


@pytest.mark.parametrize("then", ["pause()", "os._exit(0)"])
def test_a_spike_between_two_readings_survives(then, runs_folder):
    # The peak of whoever starts jobmem is passed down to it, and must not hide the job's.
    large = [sys.executable, "-c", "import os, sys; b'x' * (200 << 20); os.execv(sys.argv[1], sys.argv[1:])"]
    program = f"{PRELUDE}pause(); len(b'x' * (150 * MIB)); {then}"
    with started(program, "--interval", "1", prefix=large) as job:
        job.stdout.readline()
        more_rows(runs_folder)
        advance(job)
        if then == "pause()":
            more_rows(runs_folder)
        job.communicate("\n")
    assert jobmem.diagnose(jobmem.load()).worst.peak_held_bytes == pytest.approx(155 * MIB, rel=0.1)


def test_marks_come_from_python_and_from_the_shell(runs_folder):
    program = (
        f"pause(); import jobmem; jobmem.mark('epoch 1'); os.system('{JOBMEM} mark second one'); pause()"
    )
    with stages(program) as job:
        more_rows(runs_folder)
        advance(job)
    assert [mark.text for mark in jobmem.load().tasks[0].tracks[0].marks] == ["epoch 1", "second one"]


def test_a_mark_outside_a_job_does_nothing_and_loads_little(runs_folder):
    program = "import sys, jobmem; jobmem.mark('x'); print({'numpy', 'click'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
    assert not runs_folder.exists()


@pytest.mark.xdist_group("lab")  # Its file in /dev/shm shows in other tests' readings.
def test_a_cgroup_of_its_own_gives_the_totals_until_a_stranger_comes(limited, runs_folder):
    program = """
        with open(f"/dev/shm/jobmem-test-{parent}", "wb") as file:
            file.write(bytes(50 * MIB))
        pause()
        os.unlink(file.name)
    """
    with stages(program, prefix=limited):
        wait_for(lambda: latest(runs_folder)[0]["shmem_bytes"] >= 50 * MIB, "the kernel's counters")
        row, _ = latest(runs_folder)
        assert row["shmem_bytes"] == pytest.approx(50 * MIB, rel=0.05)
        assert (row["limit_bytes"], jobmem.load().tasks[0].tracks[0].totals) == (300 * MIB, "cgroup")
        with neighbour(limited, 120):
            row, _ = latest(runs_folder)
            assert 50 * MIB <= row["held_bytes"] < 70 * MIB  # its own file, and nothing of the stranger


def test_a_shared_cgroup_gives_only_its_limit(limited, runs_folder):
    with neighbour(limited, 120), stages("pause()", prefix=limited):
        row, _ = latest(runs_folder)
        assert row["limit_bytes"] == 300 * MIB
        assert row["held_bytes"] < 20 * MIB


@pytest.mark.parametrize("shared", [False, True])
def test_a_kill_for_memory_is_known_from_the_kernel(shared, limited, runs_folder):
    with neighbour(limited if shared else [], 1), stages("pause(); b'x' * (400 * MIB)", prefix=limited):
        more_rows(runs_folder)
    diagnosis = jobmem.diagnose(jobmem.load())
    assert (diagnosis.ending, diagnosis.recommended_bytes) == ("oom-kill", None)
    assert diagnosis.verdict != "leak"
    assert "more than 300 MiB" in str(diagnosis)


def test_a_neighbours_kill_is_not_the_jobs(limited, runs_folder):
    with neighbour(limited, 1), stages("pause(); sys.exit(1)", prefix=limited):
        more_rows(runs_folder)
        with neighbour(limited, 400) as victim:
            assert victim.wait() == -9
        more_rows(runs_folder, 3)
    assert jobmem.load().tasks[0].ending == "failed"
