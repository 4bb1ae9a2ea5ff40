import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobmem_analysis.model.run import Task
from jobmem_analysis.readers import sacct
from jobmem_exporter.base.errors import InputError
from jobmem_exporter.base.units import GIB, MIB

TEXT = """\
2|2|lab|alice|TIMEOUT|0:0|1000|1082|1|cpu=3,mem=300M,node=2||slow
2.batch|2.batch|lab||CANCELLED|0:9|1000|1087||cpu=2,mem=200M,node=1|3915776|batch
5|1_2|lab|alice|COMPLETED|0:0|1000|1016|525600|cpu=1,mem=2G,node=1||sweep
5.0|1_2.0|lab||OUT_OF_MEMORY|0:125|1001|1016||cpu=1,mem=2G,node=1|1.5K|python
6|6|lab|alice|FAILED|3:0|1000|1002|Partition_Limit|||wrap
7|7|lab|alice|REQUEUED|0:0|1000|1010|60|||wrap
7|7|lab|alice|CANCELLED by 5001|0:0|1130|1200|60|||wrap
8|8_[0-3%1]|lab|alice|PENDING|0:0|Unknown|Unknown|60|||wrap
9|9|lab|alice|RUNNING|0:0|1000|Unknown|60|||outlives a kill
9.0|9.0|lab||OUT_OF_MEMORY|0:125|1000|1005||||python
10|10|lab|alice|RUNNING|0:0|1000|Unknown|60|||in its epilog
10.batch|10.batch|lab||OUT_OF_MEMORY|0:125|1000|1005||||batch
"""


def test_states_become_endings_and_a_kill_in_any_step_counts():
    records = sacct.parse_records(TEXT)
    assert [(one.job_id, one.ending, one.exit_code, one.time_limit_seconds) for one in records] == [
        ("2", "timeout", None, 60),
        ("5", "oom-kill", 0, None),
        ("6", "failed", 3, None),
        ("7", "requeued", None, 3600),
        ("7", "cancelled", None, 3600),
        ("8", "unknown", None, 3600),
        ("9", "running", None, 3600),
        ("10", "oom-kill", None, 3600),
    ]


def test_what_a_job_was_given():
    assert [
        (one.array, one.nodes, one.allocated_bytes, one.limit_bytes, one.max_rss_bytes)
        for one in sacct.parse_records(TEXT)[:2]
    ] == [((None, None), 2, 300 * MIB, 200 * MIB, 3915776), (("1", 2), 1, 2 * GIB, 2 * GIB, 1536)]


def test_an_attempt_is_matched_by_its_time():
    def state(job_id, began_at):
        record = sacct.nearest([one for one in sacct.parse_records(TEXT) if one.job_id == job_id], began_at)
        return record and record.state

    assert [state("7", at) for at in (999, 1005, 1128, 1150)] == ["REQUEUED"] * 2 + ["CANCELLED"] * 2
    assert state("9", 90_000) == "RUNNING"
    assert state("2", 90_000) is state("9", 10) is state("8", 1000) is None


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        (None, "there is no sacct on this host"),
        ("exec /bin/sleep 60", "sacct gave no answer in 1 s"),
        ("echo 'sacct: error: Connection refused' >&2; exit 1", "sacct failed (Connection refused)"),
    ],
)
def test_why_there_is_no_answer(monkeypatch, tmp_path, script, problem):
    monkeypatch.setenv("PATH", str(tmp_path))
    if script:
        (tmp_path / "sacct").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "sacct").chmod(0o755)
    assert sacct.ask(seconds=1 if "no answer" in problem else 60) == sacct.Accounting((), problem)


def test_a_job_whose_steps_came_first_is_waited_for_and_never_taken_for_roots(monkeypatch, tmp_path):
    (tmp_path / "sacct").write_text(
        '''#!/bin/sh
        [ -e "$0.asked" ] && set -- "$5" alice train || set -- "$5" root allocation
        : >"$0.asked"
        echo "4|4|lab|$2|RUNNING|0:0|1000|Unknown||||$3" | /bin/sed "s/|/${1#*=}/g"'''
    )
    (tmp_path / "sacct").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sacct, "_SETTLE_STEP_SECONDS", 0)
    assert [record.user for record in sacct.of_target("4").records] == ["alice"]


def test_without_accounting_a_mailprog_has_slurms_own_word(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    told = {"JOB_ID": "8", "ARRAY_JOB_ID": "8", "ARRAY_TASK_ID": "2", "JOB_RUN_TIME": "1-00:01:00"}
    for name, value in (told | {"JOB_STATE": "OUT_OF_MEMORY", "JOB_MAIL_TYPE": "Failed"}).items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    (record,) = sacct.of_target("8_2").records
    assert (record.ending, record.ended_at - record.started_at) == ("oom-kill", pytest.approx(86460, abs=1))
    assert not sacct.of_target("8").records


def test_an_id_on_several_clusters_means_ones_own_then_the_local_one(monkeypatch):
    def chosen(owners, local, hint=""):
        def ask(*options):
            lines = [
                f"4|4|{cluster}|{user}|COMPLETED|0:0|1000|1002|1|||x"
                for cluster, user in owners.items()
                if "--allclusters" in options or cluster == local
            ]
            return sacct.Accounting(sacct.parse_records("\n".join(lines)))

        monkeypatch.setattr(sacct, "ask", ask)
        return [record.cluster for record in sacct.of_target("4", hint).records]

    monkeypatch.setenv("LOGNAME", "alice")
    assert chosen({"east": "bob", "west": "alice"}, "east") == ["west"]
    assert chosen({"east": "alice", "west": "alice"}, "east") == ["east"]
    assert chosen({"east": "alice", "west": "alice"}, "east", 'cluster="west"') == ["west"]
    with pytest.raises(InputError, match="SLURM_CLUSTERS=east or SLURM_CLUSTERS=west"):
        chosen({"east": "alice", "west": "alice"}, "north")


@given(st.lists(st.sampled_from([*TEXT.replace("|", " ").split(), *"||||||", "\n"]) | st.text()))
def test_any_text_parses(pieces):
    assert all("." not in record.job_id for record in sacct.parse_records("".join(pieces)))


def test_an_attempt_whose_start_slurm_forgot_takes_its_scripts():
    text = "2|2|lab|alice|REQUEUED|0:0|None|1001|60|||a\n"
    text += "2.batch|2.batch|lab||CANCELLED|0:15|1000|1002||||batch\n"
    assert [(one.ending, one.started_at) for one in sacct.parse_records(text)] == [("requeued", 1000)]


@pytest.mark.parametrize(("attempt", "started_at", "ending"), [(0, 1001, "requeued"), (1, 1020, "running")])
def test_an_attempt_that_slurm_has_yet_to_list_keeps_its_own_ending(attempt, started_at, ending):
    records = sacct.parse_records("7|7|lab|alice|REQUEUED|0:0|1000|1010|60|||wrap")
    task = Task((), job_id="7", attempt=attempt, ending="running", started_at=started_at)
    assert sacct.with_accounting(task, records, whole_job=True).ending == ending
