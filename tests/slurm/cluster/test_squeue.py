import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobmem_slurm.cluster.squeue import parse_state


@pytest.mark.parametrize(
    ("left", "seconds"),
    [("0:31", 31), ("3:00:01", 10801), ("2-00:00:05", 172805), ("UNLIMITED", None), ("INVALID", None)],
)
def test_the_time_left_is_that_of_our_own_task(left, seconds):
    assert parse_state(f"9|1:00|0|RUNNING|None|\n7|{left}|0|RUNNING|None|\n", "7").seconds_left == seconds


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ("1|RUNNING|None", None),
        ("1|COMPLETING|None", "cancelled"),
        ("1|COMPLETING|TimeLimit", "timeout"),
        ("2|COMPLETING|None", "requeued"),
        ("1|COMPLETING|NodeDown", "node-failure"),
    ],
)
def test_why_slurm_ends_a_job(fields, ending):
    assert parse_state(f"7|0:00|{fields}|", "7").ending(attempt=1) == ending


@given(st.lists(st.text() | st.from_regex(r"[\d:-]+", fullmatch=True)))
def test_any_answer_parses(fields):
    state = parse_state("|".join(["7", *fields]), "7")
    assert state is None or state.restarts >= 0
