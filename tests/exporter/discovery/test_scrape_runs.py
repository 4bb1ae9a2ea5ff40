"""Runs without a scheduler, and the bounds on series, on constructed trees."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobmem_exporter.base import catalogue as metrics
from jobmem_exporter.base.units import MIB
from jobmem_exporter.discovery.identity import parse_tag
from jobmem_exporter.discovery.job_trees import MOST_RUNS_PER_USER
from jobmem_exporter.recording.header import ARGUMENT_PREFIX
from jobmem_exporter.serving import slots
from jobmem_exporter.serving.job_table import MOST_ENDED_PER_USER
from tests.exporter.constructed_node import ALICE, BOB, Node, tag


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path, 2)


def users(node):
    return {labels["jobid"]: int(labels["user"]) for labels in node.scrape().labels(metrics.JOB_INFO)}


def test_a_run_is_its_supervisors_tree_without_jobmem_itself(node):
    node.run(10, "fit")
    node.process(20, "helper", ppid=12, mib=5)
    node.process(21, "bystander", mib=500)
    assert node.scrape().value(metrics.JOB_HELD, jobid="fit") == 15 * MIB


def test_one_id_used_by_several_gives_no_duplicates(node):
    node.run(10, "fit")
    node.run(20, "fit", uid=BOB)
    node.run(30, "fit", launch="again")
    assert users(node) == {"fit": ALICE, "fit~2": BOB, "fit~3": ALICE}
    assert {labels["run_id"] for labels in node.scrape().labels(metrics.JOB_INFO)} == {"fit"}


def test_an_ended_runs_id_passes_only_to_the_same_user(node):
    first = node.run(10, "fit")
    node.scrape()
    node.exit(*first)
    node.run(20, "fit", uid=BOB)
    assert users(node) == {"fit": ALICE, "fit~2": BOB}
    node.run(30, "fit", launch="again")
    assert node.scrape().value(metrics.JOB_RUNNING, jobid="fit") == 1


def test_ranks_of_one_launch_and_nested_runs_count_once(node):
    node.run(10, "fit")
    node.run(20, "fit")
    node.run(30, "inner", ppid=12)
    assert users(node) == {"fit": ALICE}
    assert node.scrape().value(metrics.JOB_PROCESSES) == 3


def test_a_run_inside_a_job_is_not_shown_twice(node):
    node.job(7, node.run(10, "fit", job_id="7"))
    assert [(one["jobid"], one["run_id"]) for one in node.scrape().labels(metrics.JOB_INFO)] == [("7", "fit")]


def test_a_run_cannot_take_a_jobs_id(node):
    node.run(10, "7", uid=BOB, job_id="7", scheduler="slurm")
    assert node.scrape().labels(metrics.JOB_INFO)[0]["scheduler"] == ""
    node.job(7, [node.process(20)])
    assert users(node)["7"] == ALICE
    assert users(node) == {"7": ALICE, "7~2": BOB}


@pytest.mark.parametrize("top", [1, 20, 999])
def test_a_tag_cannot_claim_other_processes(node, top):
    node.process(20, uid=BOB)
    node.process(10, "jobmem-recorder", uid=BOB, command=[tag("mine", supervisor_pid=top)])
    assert not users(node)


def test_one_user_cannot_fill_the_page_with_runs(node):
    node.run(5, "bobs", uid=BOB, started=200)
    for turn in range(4):
        first = 1000 * (turn + 1)
        runs = [node.run(pid, f"run-{pid}") for pid in range(first, first + 3 * MOST_RUNS_PER_USER + 9, 3)]
        shown = users(node)
        node.exit(*(pid for run in runs for pid in run))
    assert list(shown.values()).count(ALICE) == MOST_RUNS_PER_USER + MOST_ENDED_PER_USER
    assert shown["bobs"] == BOB


def test_the_remainder_is_summed_and_its_cpu_time_never_falls(node):
    node.job(7, [node.process(pid, cpu=5) for pid in range(100, 200)])
    page = node.scrape()
    assert len(page.select(metrics.PROCESS_PID)) == slots.MOST_AT_ONCE
    assert sum(one.value for one in page.select(metrics.PROCESS_MEMORY, kind="anon")) == 1000 * MIB
    node.job(7, [node.process(pid, cpu=6) for pid in range(100, 150)])
    risen = node.scrape().value(metrics.PROCESS_CPU, slot="rest") - page.value(
        metrics.PROCESS_CPU, slot="rest"
    )
    assert risen == 50 - slots.MOST_AT_ONCE


def test_a_process_that_outgrows_the_others_gets_a_slot_and_equals_do_not_swap(node):
    def placed():
        return {one.value for one in node.scrape().select(metrics.PROCESS_PID)}

    node.job(7, [node.process(pid, mib=100) for pid in range(100, 140)])
    before = placed()
    node.process(139, mib=110)
    assert 139 not in before == placed()
    node.process(139, mib=200)
    assert placed() - before == {139}


def test_workers_that_respawn_reuse_their_series(node):
    seen = set()
    for epoch in range(1, 20):
        node.job(7, [node.process(10), *(node.process(100 * epoch + i, ppid=10) for i in range(4))])
        seen |= (last := node.scrape().series(jobid="7"))
    assert seen == last


def test_ever_new_names_mint_a_bounded_number_of_series(node):
    seen = set()
    for epoch in range(1, 40):
        workers = [node.process(100 * epoch + i, f"w{epoch}-{i}", ppid=10) for i in range(8)]
        node.job(7, [node.process(10), *workers])
        seen |= {(one["slot"], one["name"]) for one in node.scrape().labels(metrics.PROCESS_PID)}
    assert len(seen) == len({slot for slot, _ in seen}) == slots.MOST_NAMED + 8
    node.job(7, [node.process(11, "train")])
    assert node.scrape().labels(metrics.PROCESS_PID)[0]["name"] == "train"


@given(st.binary(), st.text(st.characters()))
def test_any_command_line_is_a_tag_or_none(junk, run_id):
    assert parse_tag(ARGUMENT_PREFIX.encode() + junk) is None
    parsed = parse_tag(b"python\0" + tag(run_id).encode() + b"\0")
    assert parsed is None or (parsed.run_id == run_id and run_id.isprintable())
