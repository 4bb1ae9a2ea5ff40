import os
from contextlib import closing
from types import SimpleNamespace

from hypothesis import example, given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from jobmem_exporter.base.catalogue import JOB_CPU, JOB_HELD, JOB_LIMIT, LONGEST_LABEL, METRICS, label
from jobmem_exporter.serving.collector import Collector
from jobmem_exporter.serving.exposition import Page


def series(page):
    families = text_string_to_metric_families(page.render().decode())
    return [(one.name, one.labels["jobid"], one.value) for family in families for one in family.samples]


def test_each_rendering_holds_only_what_was_added_since_the_last():
    page = Page()
    page.add(JOB_HELD, ("1", "alice"), 5)
    page.add(JOB_CPU, ("1", "alice"), 0.25)
    page.add(JOB_LIMIT, ("1", "alice"), None)
    assert series(page) == [(JOB_HELD.name, "1", 5), (JOB_CPU.name, "1", 0.25)]
    page.add(JOB_HELD, ("2", "alice"), 6)
    page.add(JOB_HELD, ("2", "alice"), 7)
    assert series(page) == [(JOB_HELD.name, "2", 7)]


@given(st.text(st.characters()))
@example('a"} 1\n# b\\')
@example("\udcff" * 1000)
def test_any_text_stays_one_bounded_label(text):
    page = Page()
    page.add(JOB_HELD, (label(text), "alice"), 1)
    assert series(page) == [(JOB_HELD.name, label(text), 1)]
    assert len(label(text)) <= LONGEST_LABEL


def test_the_collector_works_in_a_registry():
    registry = CollectorRegistry()
    with closing(Collector("1.0")) as collector:
        registry.register(collector)
        labels = {"node": os.uname().nodename, "version": "1.0"}
        assert registry.get_sample_value("jobmem_node_info", labels) == 1


@given(st.lists(st.tuples(st.sampled_from(METRICS), st.text(), st.integers(0, 2**53) | st.floats(0, 1e9))))
def test_the_fast_renderer_gives_the_librarys_page(values):
    fast, plain = Page(), Page()
    for page in (fast, plain):
        for metric, text, value in values:
            page.add(metric, (label(text),) * len(metric.labels), value)
    pages = fast.render(), generate_latest(SimpleNamespace(collect=plain.families))
    ours, theirs = (list(text_string_to_metric_families(page.decode())) for page in pages)
    assert ours == theirs
