"""Ranks that Open MPI and MPICH start. Each passes Slurm's variables on in its own misleading way."""

import json
import os
import subprocess

import pytest

from tests.support import JOBMEM, jobmem, need
from tests.support.lab_jobs import submit

OPEN_MPI = "mpirun.openmpi --bind-to none --mca oob_tcp_if_include lo"
SCRIPTS = {
    "Open MPI within": (f"{OPEN_MPI} python grow.py 4 25 OMPI_COMM_WORLD_RANK 3", True),
    "Open MPI in front": (f"{OPEN_MPI} jobmem run -- python grow.py 4 25 OMPI_COMM_WORLD_RANK 3", False),
    "MPICH within": ("mpirun.mpich python grow.py 4 25 PMI_RANK 3", True),
    "MPICH in front": ("mpirun.mpich jobmem run -- python grow.py 4 25 PMI_RANK 3", False),
}


@pytest.fixture(scope="module")
def jobs(lab):
    need("mpirun.openmpi", "openmpi-bin")
    need("mpirun.mpich", "mpich")
    options = ("-N2", "-n4", "--ntasks-per-node=2", "--mem=600M", "job.sh")
    return {
        name: submit(lab, *options, script=script, wrapped=wrapped)
        for name, (script, wrapped) in SCRIPTS.items()
    }


@pytest.mark.parametrize("name", SCRIPTS)
def test_one_report_names_the_leaking_rank_and_its_node(jobs, name):
    job = jobs[name]
    assert job.wait() == ["COMPLETED"]
    report = job.report()
    [task], finding = report["tasks"], report["findings"][0]
    assert sorted(node["node"] for node in task["nodes"]) == ["n1", "n2"]
    assert (finding["verdict"], finding["node"], finding["processes"][0]["rank"]) == ("leak", "n2", 3)
    assert job.log().count("Report: jobmem report") == 1


def test_without_a_scheduler_each_launch_is_one_run(runs_folder):
    need("mpirun.openmpi", "openmpi-bin")
    command = [*OPEN_MPI.split(), "--oversubscribe", "-n", "3", JOBMEM, "run", "--", "true"]
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    for _ in range(2):
        subprocess.run(command, env=os.environ | as_root, stdin=subprocess.DEVNULL, check=True)
    runs = list(runs_folder.glob("mpi-*"))
    assert [len(list(run.glob("*.jsonl"))) for run in runs] == [3, 3]
    assert len(json.loads(jobmem("report", "--json", runs[0].name).stdout)["tasks"]) == 1
