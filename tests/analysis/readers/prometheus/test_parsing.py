from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobmem_analysis.readers.prometheus.client.settings import read_settings
from jobmem_analysis.readers.prometheus.matrix import MAX_SERIES, run_from_matrix
from jobmem_exporter.base.errors import InputError
from jobmem_exporter.base.units import parse_duration

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
anything = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=5), inner))
pairs = st.lists(st.tuples(st.floats(0, 2e9) | scalars, st.floats().map(str) | scalars).map(list))
entries = st.fixed_dictionaries({"metric": st.just({}) | anything, "values": pairs | anything})


def test_samples_are_ordered_and_unknown_ones_dropped():
    values = [[30, "3"], [10, "1"], [20, "NaN"], [25, "+Inf"], [30, "3"]]
    run = run_from_matrix([{"metric": {"instance": "n1", "jobid": "7"}, "values": values}], "saved.json")
    assert run.job[["time_s", "held_bytes", "node", "job_id"]].to_numpy().tolist() == [
        [0, 1, "n1", "7"],
        [20, 3, "n1", "7"],
    ]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ([], "no samples"),
        ([{"metric": {}, "value": [1, "1"]}], "not values over time"),
        ([{"metric": {}, "values": [[1, "many"]]}], "not a time and a number"),
        ([{"metric": {}, "values": [[1.7e12, "1"]]}], "not in Unix seconds"),
        ([{"metric": {"n": str(n)}, "values": [[1, "1"]]} for n in range(MAX_SERIES + 1)], "1,001 series"),
    ],
)
def test_bad_matrices_are_explained(result, message):
    with pytest.raises(InputError, match=message):
        run_from_matrix(result, "saved.json")


@given(anything | st.lists(entries, max_size=3))
def test_any_matrix_gives_a_run_or_our_error(result):
    with suppress(InputError):
        assert run_from_matrix(result, "saved.json").job["held_bytes"].notna().all()


@pytest.mark.parametrize(("text", "seconds"), [("90m", 5400), ("1h30m", 5400), ("1.5d", 129600)])
def test_durations(text, seconds):
    assert parse_duration(text, "--since") == seconds


@given(st.text() | st.text("0123456789.smhdwy- "))
def test_any_duration_is_positive_or_our_error(text):
    with suppress(InputError):
        assert parse_duration(text, "--since") >= 1


@given(st.text() | st.text("ab1:/@?#[]%. ").map("http://{}".format))
def test_any_url_loses_its_credentials_or_gives_our_error(url):
    with suppress(InputError):
        assert "@" not in read_settings(url).url
