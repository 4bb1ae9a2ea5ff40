"""Real Prometheus and VictoriaMetrics on loopback, and made-up jobs to fill them with."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np
import requests
import yaml

from jobmem_exporter.base import catalogue
from tests.support import free_port, need, wait_for


class Series(NamedTuple):
    name: str
    labels: dict
    times: object
    """Unix seconds, rising."""
    values: object
    """One for each time, or one for all."""


def job_series(
    jobid,
    times,
    held,
    *,
    node="n1",
    limit=None,
    cache=0,
    shmem=0,
    gpu=None,
    processes=(),
    started_at=None,
    deadline_at=None,
    ending=None,
    target_labels=None,
    peak=0,
    release="0.2.0",
    **info,
):
    """What a server stores of one attempt of a job on one node.

    `info` sets labels of the info series, such as `run_id`. `processes` holds (name, role, pid, held)
    for each slot. `ending` is None while the job runs, else "ended" or "oom-kill". `peak` is the
    most held since the scrape before. The exporter of `release` 0.1.0 had no peak, end or `user` label.
    """
    times = np.asarray(times, float)
    target = {"job": "jobmem", "instance": f"{node}:{catalogue.DEFAULT_PORT}", **(target_labels or {})}
    lingering = times[-1] + (times[-1] - times[-2]) * np.arange(1, 4) if ending else []
    whole = np.concatenate([times, lingering])
    over = whole > times[-1]
    info = {"node": node, "user": "alice", "scheduler": "slurm", "totals": "cgroup", **info}
    wanted = [
        (catalogue.JOB_INFO, info, whole, 1),
        (catalogue.JOB_START, {}, whole, times[0] if started_at is None else started_at),
        (catalogue.JOB_RUNNING, {}, whole, ~over),
        (catalogue.JOB_OOM_KILLS, {}, whole, over * (ending == "oom-kill")),
        (catalogue.JOB_HELD, {}, times, held),
        (catalogue.JOB_MEMORY, {"kind": "anon"}, times, np.subtract(held, shmem)),
        (catalogue.JOB_MEMORY, {"kind": "shmem"}, times, shmem),
        (catalogue.JOB_CACHE, {}, times, cache),
        (catalogue.JOB_LIMIT, {}, times, limit),
        (catalogue.JOB_DEADLINE, {}, times, deadline_at),
        (catalogue.JOB_PROCESSES, {}, times, len(processes) or 1),
        (catalogue.JOB_GPU, {"uuid": "GPU-0"}, times, gpu),
    ]
    owner = {}
    if release != "0.1.0":
        owner = {"user": info["user"]}
        highest = np.maximum.accumulate(np.broadcast_to(np.fmax(held, peak), len(times)))
        wanted.append((catalogue.JOB_PEAK, {}, whole, np.pad(highest, (0, len(lingering)), "edge")))
        if ending:
            wanted.append((catalogue.JOB_END, {}, lingering, times[-1]))
    for slot, (name, role, pid, process_held) in enumerate(processes):
        labels = {"slot": slot, "name": name, "role": role}
        wanted += [
            (catalogue.PROCESS_PID, labels, times, pid),
            (catalogue.PROCESS_HELD, labels, times, process_held),
            (catalogue.PROCESS_MEMORY, labels | {"kind": "anon"}, times, process_held),
        ]
    return [
        Series(metric.name, {"jobid": jobid, **owner, **labels, **target}, at, values)
        for metric, labels, at, values in wanted
        if values is not None
    ]


def path_without_accounting(folder):
    """A PATH on which made-up jobs cannot meet those of a real Slurm on this machine."""
    (sacct := Path(folder, "sacct")).write_text("#!/bin/sh\necho 'Accounting is disabled' >&2; exit 1\n")
    sacct.chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def openmetrics(series):
    """The text of each series in turn, without the closing `# EOF`."""
    for name, labels, times, values in series:
        escaped = {key: str(value).replace("\\", r"\\") for key, value in labels.items() if value is not None}
        escaped = {key: value.replace('"', r"\"").replace("\n", r"\n") for key, value in escaped.items()}
        head = name + "{" + ",".join(f'{key}="{value}"' for key, value in escaped.items()) + "}"
        values = np.broadcast_to(np.asarray(values, float), len(times)).tolist()
        yield "".join(
            f"{head} {value!r} {time:.3f}\n"
            for time, value in zip(np.asarray(times, float).tolist(), values, strict=True)
        )


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    prefix: tuple = ()

    def get(self, path, **parameters):
        """The body of the answer, fetched from inside the prefix's network; empty if there is none."""
        command = [*self.prefix, need("curl", "curl"), "-sk", "--noproxy", "*", "--max-time", "60"]
        address = f"{self.url}{path}?{urlencode(parameters)}"
        return subprocess.run([*command, address], capture_output=True, text=True).stdout

    def query(self, promql, **parameters):
        """The `data.result` of an instant query, or of a range query if there is a `step`."""
        path = "/api/v1/query_range" if "step" in parameters else "/api/v1/query"
        answer = json.loads(self.get(path, query=promql, **parameters))
        assert answer["status"] == "success", f"{promql}: {answer}"
        return answer["data"]["result"]


@contextmanager
def _serving(command, url, log_path, ready_text, prefix=()):
    with log_path.open("w") as log:
        process = subprocess.Popen(
            [*prefix, *command], stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )

    def ready():
        assert process.poll() is None, log_path.read_text()
        return ready_text in log_path.read_text()

    try:
        wait_for(ready, f"{command[0]} to start")
        yield Server(url, process.pid, tuple(prefix))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()


@contextmanager
def prometheus(
    folder,
    *,
    targets=(),
    rule_files=(),
    alertmanager=None,
    backfill=(),
    interval="1s",
    config=None,
    flags=(),
    prefix=(),
    port=None,
):
    """Prometheus, with its data in `folder`; start it there again for a restart.

    `targets` and `alertmanager` are HOST:PORT, `backfill` is `Series`, and `config` replaces top-level
    keys of the configuration. `prefix` is a command to run it under, such as the lab's `slurm-in head`.
    """
    program, folder = need("prometheus", "prometheus"), Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if backfill:
        _backfill(folder, backfill)
    settings = {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": [str(path) for path in rule_files],
        "scrape_configs": [{"job_name": "jobmem", "static_configs": [{"targets": list(targets)}]}],
    }
    if alertmanager:
        settings["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings | (config or {})))
    address = f"127.0.0.1:{port or free_port()}"
    command = [
        program,
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        "--storage.tsdb.retention.time=100y",
        f"--web.listen-address={address}",
        *flags,
    ]
    ready_text = "Server is ready to receive web requests"
    with _serving(command, f"http://{address}", folder / "prometheus.log", ready_text, prefix) as server:
        yield server


def _backfill(folder, series):
    path = folder / "backfill.txt"
    with path.open("w", encoding="utf-8") as file:
        file.writelines(openmetrics(series))
        file.write("# EOF\n")
    # promtool reads the whole file once for each block, so ask for few blocks.
    command = ["tsdb", "create-blocks-from", "--quiet", "--max-block-duration=2000h", "openmetrics"]
    subprocess.run([need("promtool", "prometheus"), *command, path, folder / "data"], check=True)
    path.unlink()


@contextmanager
def victoria_metrics(folder, *, backfill=(), flags=()):
    program, folder = need("victoria-metrics", "victoria-metrics"), Path(folder)
    if backfill:
        # A server of its own, as only stopping is sure to make all that was imported searchable.
        with victoria_metrics(folder) as importer:
            text = (part.encode() for part in openmetrics(backfill))
            requests.post(f"{importer.url}/api/v1/import/prometheus", data=text).raise_for_status()
    folder.mkdir(parents=True, exist_ok=True)
    address = f"127.0.0.1:{free_port()}"
    command = [
        program,
        f"-storageDataPath={folder / 'data'}",
        f"-httpListenAddr={address}",
        "-retentionPeriod=100y",
        *flags,
    ]
    with _serving(command, f"http://{address}", folder / "server.log", "starting http server") as server:
        wait_for(lambda: server.get("/health") == "OK", "VictoriaMetrics to answer")
        yield server
