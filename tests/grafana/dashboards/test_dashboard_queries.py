"""Every query, against real servers that hold a made-up cluster whose figures are known exactly."""

from functools import partial

import numpy as np
import pytest
from pytest import approx

from jobmem_exporter.base import catalogue
from jobmem_exporter.base.units import GIB, MIB
from jobmem_grafana.config import Config
from jobmem_grafana.dashboards.urgency import State
from tests.grafana.dashboards.viewer import View
from tests.support.prometheus import Series, job_series, prometheus, victoria_metrics
from tests.support.replay import backfill_with_rules

pytestmark = pytest.mark.xdist_group("dashboards")

START = 1_700_000_040
TIMES = START + 60 * np.arange(121)
END = int(TIMES[-1])
LEAKING = 10 * GIB + (TIMES - START) * MIB
HELD = LEAKING[-1]
LOADING_THEN_FLAT = np.minimum(GIB + (TIMES - START) * 10 * MIB, 31 * GIB)
ODD_RUN = "a\"b'c\\d.*(e|f) ${x}"
TO_LIMIT = (20 * GIB - HELD) / MIB


def on(node, metric, value, /, **labels):
    target = {"job": "jobmem", "instance": f"{node}:10306"}
    return Series(getattr(metric, "name", metric), target | labels, TIMES, value)


def cluster():
    leaky = {"run_id": "leaky", "job_name": "train", "limit": 20 * GIB, "deadline_at": END + 7200}
    workers = [("python", "main", 10, 2 * GIB), ("python", "worker", 11, LEAKING - 2 * GIB)]
    unnamed = job_series(1, TIMES[:3], GIB, job_name="train")
    scanned = {"jobid": "1", "node": "n1", "user": "alice", "run_id": "leaky"}
    return [
        *job_series(1, TIMES, LEAKING, shmem=GIB, cache=2 * GIB, gpu=5 * GIB, processes=workers, **leaky),
        *(one for one in unnamed if one.name == catalogue.JOB_INFO.name),
        *job_series(1, TIMES, 4 * GIB, node="n2", **leaky),
        *job_series(2, TIMES, LOADING_THEN_FLAT, limit=32 * GIB, user="bob", run_id=ODD_RUN),
        *job_series(3, TIMES[:30], 8 * GIB, limit=8 * GIB, node="n2", user="bob", ending="oom-kill"),
        *job_series(12, TIMES, GIB, node="n2", run_id="a`b"),
        on("n1", catalogue.JOB_THREADS, 9, jobid="1"),
        on("n1", catalogue.JOB_FILES, 30, jobid="1"),
        *(on(node, catalogue.NODE_INFO, 1, node=node) for node in ("n1", "n2")),
        *(on(node, "up", node != "n3") for node in ("n1", "n2", "n3")),
        on("n1", catalogue.SOURCE_SUCCESS, 1, source="gpu"),
        on("n2", catalogue.SOURCE_SUCCESS, 0, source="gpu"),
        on("n1", catalogue.SOURCE_DURATION, 0.25, source="gpu"),
        on("n2", catalogue.SOURCE_DURATION, 2, source="gpu"),
        on("n1", catalogue.SHM_USED, 3 * GIB),
        on("n1", catalogue.SHM_SIZE, 64 * GIB),
        on("n1", catalogue.GPU_USED, 6 * GIB, uuid="GPU-0"),
        on("n1", catalogue.GPU_TOTAL, 80 * GIB, uuid="GPU-0"),
        on("head", catalogue.SCAN_VERDICT, 1, verdict="leak", **scanned),
        on("head", catalogue.SCAN_VERDICT, 1, verdict="stable", jobid="2", node="n1", user="bob"),
        on("head", catalogue.SCAN_RATE, MIB, **scanned),
    ]


@pytest.fixture(scope="module", params=["Prometheus", "VictoriaMetrics"])
def view(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    recorded = backfill_with_rules(folder, cluster(), Config(), START, END)
    if request.param == "Prometheus":
        started = prometheus(folder)
    else:
        flags = ["-search.disableCache"]
        started = victoria_metrics(folder / "store", backfill=cluster() + recorded, flags=flags)
    with started as server:
        yield partial(View, server, Config(), start=START, end=END)


LEAKY = {"Job": "1", "User": "alice", "Run": "leaky", "Name": "train", "Node": "n1"}
RATE = 60  # MiB a minute
SHARE = HELD / (20 * GIB)
HEADLINES = ["Heading for their limit", "Near their limit", "Out of memory", "Running jobs"]


def test_cluster(view):
    page = view("cluster")
    assert page.options == {"user": ["alice", "bob"]}
    assert [page.stat(title) for title in (*HEADLINES, "Exporters up", "Exporters down")] == [
        1,
        1,
        1,
        3,
        2,
        1,
    ]
    first, second = page.table("Jobs that need attention")
    forecast = {"State": State.HEADING_FOR_LIMIT, "Limit in": TO_LIMIT, "Growth": RATE}
    assert first == LEAKY | forecast | {"Of limit": SHARE, "Limit": 20 * GIB}
    assert (second["Run"], second["State"], second["Of limit"]) == (ODD_RUN, State.NEAR_LIMIT, 31 / 32)
    assert page.table("OOM kills") == [
        {"Job": "3", "User": "bob", "Node": "n2", "OOM kills": 1, "Peak held": 8 * GIB, "Limit": 8 * GIB}
    ]
    assert [row["Unused"] for row in page.table("Most memory unused")] == [16 * GIB, 20 * GIB - HELD, GIB]
    assert page.last("Requested against held") == {"Requested": 72 * GIB, "Held": HELD + 35 * GIB}
    failing = {(row["Instance"], row["Source"]) for row in page.table("Exporters and sources failing")}
    assert failing == {("n2:10306", "gpu"), ("n3:10306", "exporter")}
    assert page.last("Slowest read of each source") == {"gpu": 2}
    assert not page.unasked()


def test_cluster_for_one_user(view):
    page = view("cluster", user=["bob"])
    assert [page.stat(title) for title in HEADLINES] == [0, 1, 1, 1]
    assert [row["Job"] for row in page.table("Jobs that need attention")] == ["2"]
    assert page.last("Requested against held") == {"Requested": 32 * GIB, "Held": 31 * GIB}


def test_job(view):
    page = view("job", jobid=["1"])
    assert page.options["jobid"] == ["1", "12", "2", "3"]
    assert page.options["instance"] == ["n1:10306", "n2:10306"]
    headlines = ["Peak held", "Limit", "Growth", "Memory limit in", "Time limit in"]
    assert [page.stat(title) for title in headlines] == [HELD, 20 * GIB, RATE, TO_LIMIT, 7200]
    assert page.stat("Verdict") == State.HEADING_FOR_LIMIT
    assert page.last("Held memory by kind") == {"anon": HELD + 3 * GIB, "shmem": GIB, "Limit": 40 * GIB}
    assert page.last("Cache") == {"n1": 2 * GIB, "n2": 0}
    assert page.last("Held memory by node") == {"n1": HELD, "n2": 4 * GIB, "Limit": 20 * GIB}
    assert page.graph("Held memory by node")["n1"] == list(LEAKING), "two info series must not show"
    processes = {"n1 main python 0": 2 * GIB, "n1 worker python 1": HELD - 2 * GIB}
    assert page.last("Memory by process") == processes
    rates = {"n1 slope": RATE, "n1 lasting": RATE, "n2 slope": 0, "n2 lasting": 0}
    assert page.last("Growth rate") == approx(rates)
    assert page.last("Time to the memory limit") == {"n1": TO_LIMIT}
    assert page.last("GPU memory") == {"n1 GPU-0": 5 * GIB}
    assert page.last("Processes, threads and files") == {"Processes": 3, "Threads": 9, "Open files": 30}
    first, second = page.table("The job on each node")
    assert first == LEAKY | {"Peak held": HELD, "Limit": 20 * GIB, "Peak of limit": SHARE}
    assert second["Node"] == "n2"
    assert not page.unasked()


def test_job_on_one_node_or_ended_or_found_by_its_run(view):
    calm = view("job", jobid=["1"], instance=["n2:10306"])
    assert (calm.stat("Verdict"), calm.stat("Peak held")) == (State.NO_VERDICT, 4 * GIB)
    killed = view("job", jobid=["3"])
    assert [killed.stat(title) for title in ("Verdict", "Peak held", "Limit")] == [
        State.KILLED,
        8 * GIB,
        8 * GIB,
    ]
    assert killed.last("Held memory by node") == {"n2": 8 * GIB, "Limit": 8 * GIB}
    assert view("job", run_id=[ODD_RUN]).options["jobid"] == ["2"]
    assert view("job", jobid=["12"]).table("The job on each node")[0]["Run"] == "a`b"


def test_runs(view):
    page = view("runs", run_id=["leaky", ODD_RUN])
    assert page.options == {"run_id": [ODD_RUN, "leaky"], "user": ["alice", "bob"]}
    figures = ["Run", "Peak held", "Limit", "Peak of limit", "Latest growth"]
    assert [[row[name] for name in figures] for row in page.table("Runs compared")] == [
        [ODD_RUN, 31 * GIB, 32 * GIB, 31 / 32, 0],
        ["leaky", HELD, 20 * GIB, SHARE, RATE],
    ]
    assert page.last("Held memory") == {"leaky": HELD, ODD_RUN: 31 * GIB}
    assert page.last("GPU memory") == {"leaky": 5 * GIB}
    # Grafana repeats the last panel, narrowing only the run each time.
    page.patterns["run_id"] = "leaky"
    assert page.last("${run_id:text}") == {"Job 1": HELD, "Limit": 20 * GIB}
    assert not page.unasked()


def test_with_no_run_to_choose_no_job_is_shown_as_one(view):
    page = view("runs")
    page.patterns |= {"run_id": "()", "user": "()"}
    assert page.table("Runs compared") == [] and page.last("Held memory") == {}


def test_node(view):
    page = view("node", node=["n1"])
    assert page.options == {"node": ["n1", "n2"], "instance": ["n1:10306"]}
    first, second = page.table("Jobs")
    sizes = {"Held": HELD, "Of limit": SHARE, "Cache": 2 * GIB, "GPU": 5 * GIB}
    assert first == LEAKY | sizes | {"State": State.HEADING_FOR_LIMIT, "Limit in": TO_LIMIT}
    assert (second["Job"], second["State"]) == ("2", State.NEAR_LIMIT)
    assert page.last("Held memory by job") == {"1 alice": HELD, "2 bob": 31 * GIB}
    assert page.last("/dev/shm") == {"Used": 3 * GIB, "Limit": 64 * GIB, "1 alice": GIB, "2 bob": 0}
    assert page.last("GPU memory by device") == {"GPU-0": 6 * GIB, "Limit GPU-0": 80 * GIB}
    assert page.last("GPU memory by job") == {"1 alice": 5 * GIB}
    assert not page.unasked()
