from hypothesis import given
from hypothesis import strategies as st

from jobmem_analysis.model.run import Task
from jobmem_analysis.readers.sacct import attempt_of, parse_attempts, read_attempts

TEXT = """\
2|TIMEOUT|0:0|1000|1082|1
2.batch|CANCELLED|0:9|1000|1087|
5|COMPLETED|0:0|1000|1016|UNLIMITED
5.0|OUT_OF_MEMORY|0:125|1001|1016|
6|FAILED|3:0|1000|1002|Partition_Limit
7|REQUEUED|0:0|1000|1010|60
7|CANCELLED by 5001|0:0|1130|1200|60
8|PENDING|0:0|Unknown|Unknown|60
9|RUNNING|0:0|1000|Unknown|60
"""


def test_states_become_endings_and_a_kill_in_any_step_counts():
    assert [(a.job_id, a.ending, a.exit_code, a.time_limit_seconds) for a in parse_attempts(TEXT)] == [
        ("2", "timeout", None, 60),
        ("5", "oom-kill", 0, None),
        ("6", "failed", 3, None),
        ("7", "requeued", None, 3600),
        ("7", "cancelled", None, 3600),
        ("8", "unknown", None, 3600),
        ("9", "running", None, 3600),
    ]


def test_an_attempt_is_matched_by_its_time():
    def state(job_id, started_at):
        attempt = attempt_of(Task((), job_id=job_id, started_at=started_at), parse_attempts(TEXT))
        return attempt and attempt.state

    assert [state("7", at) for at in (999, 1005, 1128, 1150)] == ["REQUEUED"] * 2 + ["CANCELLED"] * 2
    assert state("9", 90_000) == "RUNNING"
    assert state("2", 90_000) is state("9", 10) is state("8", 1000) is None


def test_without_sacct_there_are_no_attempts(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert read_attempts(["1"]) == []


@given(st.lists(st.sampled_from([*TEXT.replace("|", " ").split(), "|", "|", "|", "\n"]) | st.text()))
def test_any_text_parses(pieces):
    assert all("." not in attempt.job_id for attempt in parse_attempts("".join(pieces)))
