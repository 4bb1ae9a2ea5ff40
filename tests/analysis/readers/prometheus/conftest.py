import time

import pytest

from tests.analysis.readers.prometheus.site import site
from tests.support.prometheus import path_without_accounting, prometheus, victoria_metrics


@pytest.fixture(scope="module", params=[prometheus, victoria_metrics])
def url(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("server"), backfill=site(time.time() // 1)) as server:
        yield server.url


@pytest.fixture(autouse=True)
def _without_slurm(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("PATH", path_without_accounting(tmp_path_factory.mktemp("bin")))
