import pytest

from tests.support.families import FAMILIES, make_job
from tests.support.traces import DISTORTIONS, corpus, cut, diagnosed

TRACES = corpus()
LEAKS = [trace for trace in TRACES if trace.leaks]


def judge(seconds, values):
    return diagnosed(seconds, values).worst.held


def wrong(traces, distort):
    return [t.name for t in traces if (judge(*distort(t.seconds, t.values)).verdict == "leak") != t.leaks]


def test_the_corpus():
    assert (len(TRACES), len(LEAKS)) == (42, 14)
    assert len(wrong(TRACES, lambda *series: series)) <= 1
    assert [t.name for t in TRACES if judge(t.seconds, t.values).verdict == "inconclusive"] == []


@pytest.mark.parametrize("name", DISTORTIONS)
def test_the_distorted_corpus(name):
    assert len(wrong(TRACES, DISTORTIONS[name])) <= 2


def test_leaks_that_are_cut_short():
    assert len(wrong(LEAKS, cut)) <= 1


@pytest.mark.parametrize("trace", LEAKS, ids=lambda trace: trace.name)
def test_rates_follow_the_units(trace):
    plain, scaled = judge(trace.seconds, trace.values), judge(trace.seconds * 500, trace.values * 100)
    assert scaled.rate_per_second == pytest.approx(plain.rate_per_second / 5, rel=0.1)


@pytest.mark.parametrize("name", FAMILIES)
def test_synthetic_families(name):
    family, right = FAMILIES[name]
    jobs = [make_job(family, seed) for seed in range(30)]
    assert sum((judge(job.seconds, job.values).verdict == "leak") != ("leak" in right) for job in jobs) <= 5
