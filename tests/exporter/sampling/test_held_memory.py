"""Held memory of real processes that hide it in each way we know of, with and without a cgroup."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager

import pytest

from jobmem_exporter.base.units import GIB, MIB
from jobmem_exporter.sampling.sampler import Sampler
from jobmem_exporter.sampling.spikes import Spikes
from jobmem_exporter.sources.cgroup import cgroup_of
from tests.support import need, need_root, sized_jobs, wait_for

both_ways = pytest.mark.parametrize("own", [True, False], ids=["cgroup", "processes"])


@pytest.fixture(scope="module")
def program():
    need("gcc", "gcc")
    need_root("to make a cgroup")
    folder = tempfile.mkdtemp(dir="/var/tmp")  # On a disk, for page cache.
    yield sized_jobs.build(folder), os.environ | sized_jobs.data_file(f"{folder}/data", 80)
    shutil.rmtree(folder)


class Watched:
    """Read once at each of its pauses."""

    def __init__(self, job, cgroup, own):
        self.job, self.cgroup, self.own = job, cgroup, own
        self.sampler, self.spikes = Sampler(time.time()), Spikes()
        job.stdout.readline()
        self.read()

    def read(self):
        self.sample = self.sampler.sample(self.cgroup.pids(), self.cgroup, self.own)
        self.held_mib = self.sample.job.held_bytes / MIB
        self.most_mib = self.held_mib + self.spikes.missed_bytes(self.sample) / MIB
        return self

    def step(self, processes=1):
        self.job.stdin.write(b"\n")
        for _ in range(processes):
            self.job.stdout.readline()
        return self.read()


@contextmanager
def watched(program, steps, own):
    path, environment = program
    with sized_jobs.own_cgroup(2 * GIB) as (cgroup, prefix):
        command = [*prefix, path, "pause", *steps.split(), "pause"]
        with subprocess.Popen(command, stdin=-1, stdout=-1, bufsize=0, env=environment) as job:
            yield Watched(job, cgroup, own)


@both_ways
@pytest.mark.parametrize(
    ("steps", "pausing", "held_mib"),
    [
        ("lock-file:80", 1, 80),
        ("workers:3 lock-cached-file:80", 3, 80),
        ("hold:80 lock:80", 1, 80),
        ("read-file:80", 1, 0),
        ("sparse:10000", 1, 80),
        ("hold:50 idle-forks:1 rewrite:30", 1, 80),
        ("system-v:80", 1, 80),
        ("system-v:80 workers:3 rewrite:80", 3, 80),
        ("system-v:80 detach", 1, 80),
        ("shm-file:80", 1, 80),
    ],
)
def test_it_counts_once(program, steps, pausing, held_mib, own):
    with watched(program, steps, own) as job:
        job.step(pausing)
        wait_for(lambda: job.read().held_mib == pytest.approx(held_mib, abs=6), f"{held_mib} MiB", 10)


def test_a_locked_file_that_someone_else_read_first_is_held_but_not_charged(program):
    with open(program[1]["SIZED_JOB_FILE"], "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.read()
    with watched(program, "lock-cached-file:80", own=True) as job:
        assert job.step().held_mib == pytest.approx(80, abs=6)
        assert job.sample.charged_bytes < 6 * MIB


def test_full_pipes_count_in_a_cgroup(program):
    with watched(program, "pipes:40", own=True) as job:
        assert job.step().held_mib == pytest.approx(40, abs=6)


@both_ways
def test_pages_given_back_are_not_held_until_they_are_written_again(program, own):
    with watched(program, "hold:80 give-back:80 pause rewrite:80", own) as job:
        highest = [job.step().most_mib]
        wait_for(lambda: highest.append(job.read().most_mib) or job.held_mib < 6, "the pages to go", 10)
        assert max(highest) == pytest.approx(80, abs=6)
        job.step()
        wait_for(lambda: job.read().held_mib > 76, "the pages to count again", 10)


@both_ways
@pytest.mark.parametrize("kind", ["hold", "hold-huge"])
def test_workers_that_spike_together_all_count(program, kind, own):
    with watched(program, f"workers:4 {kind}:40 together free:40", own) as job:
        assert job.step(4).most_mib == pytest.approx(160, rel=0.1)
        assert job.held_mib < 6


def test_a_cgroup_sees_a_child_that_no_reading_did(program):
    with watched(program, "hold:100 pause brief-child:60", own=True) as job:
        assert job.step().step().most_mib == pytest.approx(160, rel=0.1)


@pytest.mark.xdist_group("lab")  # Its file in /dev/shm shows in other tests' readings.
def test_a_neighbours_file_in_dev_shm_is_not_the_jobs(program):
    with watched(program, "hold:10", own=False) as job, tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        file.write(bytes(50 * MIB))
        file.flush()
        assert job.step().held_mib == pytest.approx(10, abs=4)


def test_a_reading_that_finds_the_job_gone_leaves_its_last_spike_for_the_next(program):
    need_root("to make a cgroup")
    with sized_jobs.own_cgroup(1024 * MIB) as (_, prefix):
        with subprocess.Popen(
            [*prefix, "sh", "-c", 'echo; read _; "$0" hold:100', program[0]], stdin=-1, stdout=-1
        ) as job:
            job.stdout.readline()
            sampler, cgroup = Sampler(0.0), cgroup_of(job.pid)
            sampler.sample([job.pid], cgroup, True)
        sampler.sample([], cgroup, True)
        assert sampler.sample([], cgroup, True).charge.fallen_bytes > 90 * MIB
