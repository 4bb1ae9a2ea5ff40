"""The notebooks run on their recordings, and what they find is what their text says."""

import time

import nbformat
import pytest
from nbclient import NotebookClient

import jobmem
from tests.support import ROOT
from tests.support.prometheus import job_series, prometheus

NOTEBOOKS = ROOT / "analysis" / "notebooks"


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs a notebook, checks that it shows tables and figures, and returns what it printed."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)

    def run(name):
        notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
        NotebookClient(notebook, startup_timeout=120, resources={"metadata": {"path": NOTEBOOKS}}).execute()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        assert {"text/html", "image/png"} <= {kind for output in outputs for kind in output.get("data", {})}
        return "".join(output["text"] for output in outputs if output.get("name") == "stdout")

    return run


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("1-post-mortem", "MiB/min, kept by cache at train.py:18\n"),
        (
            "2-cache-shared-memory-or-leak",
            "page-cache: stable\nshared-memory: leak shmem\nkept-results: leak anon\n",
        ),
        ("3-comparing-a-sweep", "unbounded to 0: fixed\nunbounded to 150: fixed\n"),
    ],
    ids=["post-mortem", "cache", "sweep"],
)
def test_on_recordings(execute, name, printed):
    assert printed in execute(name)


def replayed(job_id, run_id):
    """A recording, up to any kill, as the exporter's series of an hour ago."""
    run = jobmem.load(NOTEBOOKS / "recordings" / run_id)
    job = run.job.drop_duplicates("time_s").query("oom_kills == 0")
    return job_series(
        job_id,
        time.time() - 3600 + job["time_s"].to_numpy(),
        job["held_bytes"],
        limit=job["limit_bytes"],
        cache=job["cache_bytes"],
        shmem=job["shmem_bytes"],
        ending="oom-kill" if run.tasks[0].ending == "oom-kill" else "ended",
    )


def test_on_prometheus(execute, tmp_path, monkeypatch):
    series = [*replayed("101", "page-cache"), *replayed("102", "overnight"), *replayed("103", "cache-150")]
    with prometheus(tmp_path / "server", backfill=series) as server:
        monkeypatch.setenv("JOBMEM_PROMETHEUS", server.url)
        assert "job 102: leak, oom-kill\n" in execute("4-jobs-from-prometheus")
