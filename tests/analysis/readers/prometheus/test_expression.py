import numpy as np
import pytest

from jobmem_analysis.readers.prometheus import expression, read_prometheus
from jobmem_analysis.readers.prometheus.matrix import Series
from jobmem_exporter.base.errors import InputError, NotFoundError, ServiceError
from tests.analysis.readers.prometheus.site import HOUR, LEAK_BYTES_PER_SECOND, leaking


def test_a_selector_gives_raw_samples_and_a_task_for_each_series(url):
    queue, web = read_prometheus(url, None, query='app_resident_bytes{instance="h:80"}').tasks
    assert (queue.name, web.name) == ("app=queue", "app=web")
    assert queue.tracks[0].job["held_bytes"].tolist() == leaking(np.arange(0, 4 * HOUR, 15)).tolist()


def test_a_range_at_the_end_stands_for_since(url):
    assert read_prometheus(url, None, query="app_resident_bytes[7h]").tasks[0].seconds < 2 * HOUR


@pytest.mark.parametrize(
    ("query", "seconds", "step"),
    [("sum(app_resident_bytes) # both", 4 * HOUR, 60), ("brief_resident_bytes * 1", 900, 15)],
)
def test_an_expression_has_no_repeated_points_and_no_false_flat_end(url, query, seconds, step):
    job = read_prometheus(url, None, query=query).job
    assert np.median(np.diff(job["time_s"])) == pytest.approx(step, rel=0.2)
    assert job["time_s"].iloc[-1] == pytest.approx(seconds, abs=2 * step)
    assert np.polyfit(job["time_s"], job["held_bytes"], 1)[0] == pytest.approx(LEAK_BYTES_PER_SECOND, rel=0.1)


def test_the_lookback_is_dropped_wherever_the_grid_falls():
    for phase in range(49):
        times = np.arange(phase, 3300, 49.0)
        evaluated = Series({}, times, np.minimum(times // 15 * 15, 3000))
        assert expression._as_scraped(evaluated, 49, now=9000).times[-1] < 3049


@pytest.mark.parametrize(
    ("target", "options", "error", "message"),
    [
        (None, {"query": "no_such_bytes"}, NotFoundError, "matches no_such_bytes"),
        (None, {"query": "sum(no_such_bytes)"}, NotFoundError, "--since"),
        (None, {"query": "sum("}, ServiceError, "--query takes an expression"),
        (None, {"query": " "}, InputError, "--query is empty"),
        ("100", {"query": "up"}, InputError, "not both"),
        ("100", {"since": "yesterday"}, InputError, "such as 90m"),
    ],
)
def test_bad_queries(url, target, options, error, message):
    with pytest.raises(error, match=message):
        read_prometheus(url, target, **options)


def test_too_many_samples_are_refused(url, monkeypatch):
    monkeypatch.setattr(expression, "MAX_SAMPLES", 1000)
    with pytest.raises(InputError, match="1,920 samples"):
        read_prometheus(url, None, query="app_resident_bytes")
