"""What is made of the probe's records, for a job that grows by 1 MB a second."""

import copy

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobmem_analysis.causes.holders.explain import explain
from jobmem_analysis.model.diagnosis import Group, Grower
from jobmem_analysis.model.growth import Growth
from jobmem_analysis.model.run import Track
from tests.support import ROOT

MB = 1e6
TIMES = [10, 20, 30, 40, 50]
GROWTH = Growth("leak", end_seconds=60, onset_seconds=0, rate_per_second=MB, shape="steady")
JOB = pd.DataFrame({"time_s": [0, 60], "processes": [1, 31]})
SITE = {"file": "train.py", "line": 7, "verb": "appended"}


def rising(per_second):
    return [time * per_second for time in TIMES]


def place(path="rows", sites=(SITE,), kind="list", contents="ndarray", **series):
    return {"path": path, "type": kind, "contents": contents, "sites": list(sites), "series": series}


def records(*places, pid=1, role="main", looks=5, largest=(), **totals):
    made = []
    for look, time in enumerate(TIMES[:looks], 1):
        request = {"token": 9, "ask": pid * 100 + look}
        growers = [
            each | {"place": key, "looks": list(range(1, look + 1))}
            | {"series": {name: values[:look] for name, values in each["series"].items()}}
            for key, each in enumerate(places)
        ]  # fmt: skip
        made.append({"kind": "ask", **request, "time_s": time, "pid": pid, "name": "python", "role": role})
        made.append(
            {"kind": "look", **request, "look": look, "covered": True, "growers": growers, "largest": largest}
            | {name: time * rate for name, rate in totals.items()}
        )
    return made


def group(pids=(1,), role="main", **rest):
    growers = tuple(Grower(pid, "python", role, None, MB / len(pids)) for pid in pids)
    return Group(role, "python", growers, MB, 1.0, **rest)


def explained(probes, resource="anon", groups=None, growth=GROWTH):
    explanation = explain(Track.of(JOB, probes=tuple(probes)), resource, growth, groups or (group(),))
    if explanation.guide:
        headings = (ROOT / "docs" / "diagnoses.md").read_text().lower().replace(",", "").replace(" ", "-")
        assert f"#-{explanation.guide}\n" in headings
    return explanation


def test_a_container_that_grows_with_the_job_is_named():
    explanation = explained(records(place(anon=rising(0.97 * MB), items=rising(10))))
    assert explanation.lines == (
        "rows, a list of ndarrays, +600/min, 97% of the growth",
        "appended at train.py:7",
    )
    assert [(each.path, each.file, each.line) for each in explanation.holders] == [("rows", "train.py", 7)]


def test_one_worker_speaks_for_its_group():
    probes = records(place(anon=rising(MB / 4), items=rising(1)), pid=3, role="worker")
    explanation = explained(probes, groups=(group((2, 3, 4, 5), "worker"),))
    assert explanation.lines[0].endswith("+60/min in each worker, 100% of the growth")
    assert explanation.guide == "persistent-workers"


def test_several_lesser_holders_are_named_together():
    probes = records(place("a", anon=rising(0.2 * MB)), place("b", anon=rising(0.25 * MB)))
    assert [holder.path for holder in explained(probes).holders] == ["b", "a"]


@pytest.mark.parametrize(
    "sizes",
    [
        pytest.param(rising(0.05 * MB), id="too small"),
        pytest.param(rising(50 * MB), id="far more than was measured"),
        pytest.param([0, 0, 40 * MB, 40 * MB, 40 * MB], id="one step"),
        pytest.param([0, 80 * MB, 10 * MB, 90 * MB, 40 * MB], id="a sawtooth"),
    ],
)
def test_a_bystander_is_not_blamed_for_a_native_leak(sizes):
    explanation = explained(records(place(anon=sizes), malloc_used=MB, malloc_free=0))
    assert (explanation.holders, explanation.mechanism) == ((), "native")
    assert "memray run --native" in explanation.advice


def test_what_grew_before_the_onset_is_not_blamed():
    late = Growth("leak", end_seconds=60, onset_seconds=28, rate_per_second=MB)
    assert not explained(records(place(anon=[0, 20 * MB, 40 * MB, 40 * MB, 40 * MB])), growth=late).holders


def test_two_possible_lines_are_both_shown_and_neither_is_chosen():
    explanation = explained(records(place(sites=[SITE, SITE | {"line": 9}], anon=rising(MB))))
    assert explanation.lines[1] == "appended at train.py:7, or appended at train.py:9"
    assert explanation.holders[0].line is None


@pytest.mark.parametrize(
    ("totals", "mechanism", "words"),
    [
        ({"malloc_used": 0, "malloc_free": MB}, "fragmentation", "fragmenting"),
        ({"malloc_used": MB, "uncollected": 30}, "gc-disabled", "collector is off"),
        ({"python_blocks": 10_000}, None, "Python objects pile up"),
        ({"malloc_used": 0, "malloc_free": 0}, "native", "still being filled"),
    ],
)
def test_without_a_holder_the_allocators_tell_the_kind(totals, mechanism, words):
    explanation = explained(records(**totals))
    assert (explanation.mechanism, explanation.holders) == (mechanism, ())
    assert words in explanation.lines[0]


def test_of_the_tensors_that_lead_into_a_graph_the_one_fed_back_is_named():
    fed_back = place("hidden", [SITE | {"verb": "accumulated"}], "Tensor", None, graph=rising(50))
    explanation = explained(records(place("loss", [], "Tensor", None, graph=rising(51)), fed_back))
    assert (explanation.mechanism, explanation.holders[0].path) == ("autograd-graph", "hidden")


def test_a_deep_graph_is_blamed_only_if_the_code_feeds_it_back():
    deep = {"graph": [9000] * 5, "bottomless": [1] * 5}
    assert not explained(records(place("loss", [], **deep))).holders
    assert explained(records(place("total", [SITE | {"verb": "accumulated"}], **deep))).holders


def test_a_graph_is_not_blamed_for_growth_in_another_process():
    assert not explained(records(place(graph=rising(50))), groups=(group((2,), "worker"),)).holders


def test_native_memory_is_hedged_unless_the_libraries_were_searched():
    probes = records(malloc_used=MB)
    assert "not all were searched" in explained(probes).lines[-1]
    assert len(explained([record | {"libraries_covered": True} for record in probes]).lines) == 1


def test_multiplying_workers_are_put_down_to_what_keeps_them():
    probes = records(place("pools", processes=rising(0.5), items=rising(0.25)))
    explanation = explained(probes, groups=(group((5, 6), "worker", multiplying=True),))
    assert (explanation.holders[0].path, explanation.guide) == ("pools", "files-threads-and-processes")


def test_copy_on_write_names_the_large_container():
    probes = records(largest=[place("data.rows") | {"items": 700_000, "bytes": 100 * MB}], role="worker")
    explanation = explained(probes, groups=(group(role="worker", copy_on_write=True),))
    assert (explanation.mechanism, explanation.holders[0].path) == ("copy-on-write", "data.rows")


@pytest.mark.parametrize(
    ("probes", "mechanism"),
    [
        (records(place(gpu=rising(MB))), "container"),
        (records(place(anon=rising(MB)), gpu_allocated=0, gpu_reserved=MB), "fragmentation"),
        (records(gpu_allocated=0, gpu_reserved=0), "native"),
        (records(), None),
    ],
)
def test_on_a_gpu(probes, mechanism):
    assert explained(probes, "gpu").mechanism == mechanism


@pytest.mark.parametrize(
    ("probes", "words"),
    [
        ([], "no one process"),
        (records(pid=2, malloc_used=MB), "no one process"),
        (records(place(anon=rising(MB)), looks=2), "ended too soon, after 2 looks"),
        (records()[::2], "did not answer"),
        ([records()[0], {"kind": "look", "token": 9, "ask": 101, "error": "KeyError"}], "bug in jobmem"),
        ([{"kind": "obstacle", "reason": "isolated", "pid": 1, "name": "python"}], "-I, -E or -S"),
        (
            [{"kind": "obstacle", "reason": "not-python", "pid": 1, "name": "node"}],
            "node (pid 1) is not a Python",
        ),
    ],
)
def test_silence_is_explained(probes, words):
    explanation = explained(probes)
    assert not explanation.holders and words in explanation.lines[0]


def test_names_cannot_steer_a_terminal():
    explanation = explained(records(place("\x1b[2J\nrows", anon=rising(MB))))
    assert all(text.isprintable() for text in (*explanation.lines, explanation.advice))


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)


@given(st.data(), st.sampled_from(["anon", "memory", "gpu", "files"]))
def test_any_damage_to_the_records_still_gives_an_answer(data, resource):
    probes = copy.deepcopy(records(place(anon=rising(MB), graph=rising(1)), malloc_used=MB, uncollected=5))
    for _ in range(3):
        owner, key = probes[data.draw(st.integers(0, 9))], None
        while True:
            key = data.draw(st.sampled_from(list(owner) if isinstance(owner, dict) else range(len(owner))))
            if not (owner[key] and isinstance(owner[key], dict | list) and data.draw(st.integers(0, 5))):
                break
            owner = owner[key]
        owner[key] = data.draw(JSON)
    assert explained(probes, resource).lines
