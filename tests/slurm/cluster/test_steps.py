"""Where the recorders' step goes, and what it asks for."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobmem_slurm.cluster import gpus
from jobmem_slurm.cluster.steps import steps_for

DETAILS = """\
JobId=17 JobName=other
   JOB_GRES=gpu:1
     Nodes=n9 CPU_IDs=0 Mem=256 GRES=gpu:1(IDX:0)
JobId=1 HetJobId=1 HetJobOffset=0 JobName=mixed
   JOB_GRES=gpu:a100:10,gpu:1g.5gb:2,nic:3
     Nodes=n[1-2] CPU_IDs=0-3 Mem=256 GRES=gpu:a100:4(IDX:0-1,4-5),gpu:1g.5gb:1(IDX:7),nic:1(IDX:0)
     Nodes=n3 CPU_IDs=0 Mem=256 GRES=gpu:a100:2(IDX:0-1),nic:1(IDX:0)
JobId=2 HetJobId=1 HetJobOffset=1 JobName=even
   JOB_GRES=gpu:16
     Nodes=n[4-5] CPU_IDs=0 Mem=256 GRES=gpu:8(IDX:0-7)
JobId=3 HetJobId=1 HetJobOffset=2 JobName=none
   JOB_GRES=(null)
     Nodes=n6 CPU_IDs=0 Mem=256 GRES=
"""


def placements(environment):
    return [step.placement() for step in steps_for(environment)]


def test_the_extra_step_goes_to_every_node_but_the_scripts():
    here = {"SLURMD_NODENAME": "n1"}
    assert placements(here | {"SLURM_JOB_NUM_NODES": "1"}) == placements({}) == []
    assert placements(here | {"SLURM_JOB_NUM_NODES": "4"}) == [["--exclude=n1", "--nodes=3", "--ntasks=3"]]
    assert placements({"SLURM_JOB_NUM_NODES": "1"}) == [["--nodes=1", "--ntasks=1"]]
    components = {"SLURM_HET_SIZE": "2", "SLURM_JOB_NUM_NODES_HET_GROUP_1": "2"}
    assert placements(here | components) == [["--het-group=1", "--nodes=2", "--ntasks=2"]]


@pytest.mark.parametrize("host", ["head", "[10.0.0.1]", "[fe80::1:2:3]"])
def test_gpus_overlap_from_slurm_22_05(host):
    assert not gpus.may_overlap({"SLURM_WORKING_CLUSTER": f"lab:{host}:6817:9472:109"})
    assert gpus.may_overlap({"SLURM_WORKING_CLUSTER": f"lab:{host}:6817:9728"})
    assert gpus.may_overlap({})


def test_gpus_are_counted_on_each_node_of_our_own_job():
    mixed = {5: "n[1-2]", 2: "n3"}
    assert gpus.nodes_by_count(DETAILS, "1", None) == gpus.nodes_by_count(DETAILS, "1", 0) == mixed
    assert [gpus.nodes_by_count(DETAILS, "1", n) for n in (1, 2, 3)] == [{8: "n[4-5]"}, {0: "n6"}, {}]


@given(st.lists(st.sampled_from(DETAILS.splitlines()) | st.text()))
def test_any_answer_parses(lines):
    assert all(gpus.nodes_by_count("\n".join(lines), "1", None).values())
