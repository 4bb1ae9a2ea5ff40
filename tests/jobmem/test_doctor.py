import os
import re

import pytest

from jobmem.doctor import machine
from tests.exporter.constructed_node import Node
from tests.exporter.driver import Driver, device, process
from tests.support import free_port, jobmem, wait_for
from tests.support.prometheus import prometheus
from tests.support.scraping import exporter


def lines(result):
    """Each check on one line, with single spaces."""
    assert not result.stderr
    return [" ".join(part.split()) for part in re.split(r"\n(?=\S)", result.stdout)]


def doctor(*arguments, **variables):
    """With no scheduler's commands on PATH, whatever this machine has."""
    environment = {name: value for name, value in os.environ.items() if "PROMETHEUS" not in name}
    result = jobmem("doctor", *arguments, env=environment | {"PATH": "/nowhere", **variables})
    checks = lines(result)
    assert result.returncode == any(check.startswith("FAIL") for check in checks)
    return checks


def has(checks, start, text=""):
    return any(check.startswith(start) and text in check for check in checks)


def test_a_plain_machine_has_gaps_but_no_failure_and_nothing_is_created(runs_folder):
    checks = doctor()
    assert not has(checks, "FAIL")
    assert has(checks, "note Scheduler", "jobmem run")
    assert has(checks, "note Prometheus", "JOBMEM_PROMETHEUS")
    assert not runs_folder.exists()


def test_an_unwritable_folder_fails_and_users_text_stays_text(tmp_path):
    (tmp_path / "file").touch()
    checks = doctor(JOBMEM_DIR=str(tmp_path / "file" / "runs"), PBS_JOBID="7\x1b[2J")
    assert has(checks, "FAIL Recordings", "Set JOBMEM_DIR")
    assert has(checks, "ok Scheduler", r"pbs job 7\x1b[2J")


def test_gpus_that_work_hide_their_pids_or_are_lost(tmp_path, monkeypatch):
    driver = Driver(tmp_path / "driver", monkeypatch)
    driver.show(device("GPU-a"), device("GPU-b"), process(os.getpid(), 0))
    checks = doctor()
    assert has(checks, "ok GPU 2 devices")
    assert has(checks, "note GPU", "--pid=host")
    driver.show(device("GPU-a", error=15))
    assert has(doctor(), "FAIL GPU", "GPU is lost")


def test_a_real_exporter_and_prometheus_pass_and_absent_ones_fail(tmp_path):
    # The interval is the scrape's timeout too, and after a scrape that misses it the node is not fresh.
    with (
        exporter() as running,
        prometheus(tmp_path, targets=[running.url.split("/")[2]], interval="5s") as server,
    ):
        wait_for(lambda: server.query("jobmem_node_info"), "a scrape")
        checks = doctor("--exporter", running.url, JOBMEM_PROMETHEUS=server.url)
        assert has(checks, "ok Exporter It answers")
        assert has(checks, "ok Prometheus", "1 node")
        absent = f"http://127.0.0.1:{free_port()}"
        checks = doctor("--exporter", f"{server.url}/metrics", "--prometheus", absent)
    assert has(checks, "FAIL Exporter", "No metrics of jobmem's")
    assert has(checks, "FAIL Prometheus")


def test_a_kernel_without_cgroups_or_sizes_is_explained(tmp_path):
    root = str(Node(tmp_path, 2).proc)
    found = [*machine.check_processes(root), *machine.check_cgroup(root)]
    assert [(check.topic, check.status) for check in found] == [("Processes", "FAIL"), ("Cgroup", "note")]


@pytest.mark.lab
def test_inside_a_real_slurm_job(lab):
    checks = lines(lab.run("srun", "--quiet", "--mem=500M", "jobmem", "doctor"))
    assert has(checks, "ok Limit 500 MiB")
    assert has(checks, "ok Cgroup", "scheduler's job")
    assert has(checks, "ok Scheduler Inside slurm job")
    assert has(checks, "ok Slurm Each job has a memory cgroup")
    assert has(checks, "note Exporter", "CAP_SYS_PTRACE")


def test_a_silent_slurm_fails_only_inside_one_of_its_jobs(tmp_path):
    for name in ("sbatch", "scontrol"):
        (tmp_path / name).symlink_to("/bin/false")
    assert has(doctor(PATH=str(tmp_path)), "note Slurm", "does not answer")
    assert has(doctor(PATH=str(tmp_path), SLURM_JOB_ID="7"), "FAIL Slurm", "does not answer")
