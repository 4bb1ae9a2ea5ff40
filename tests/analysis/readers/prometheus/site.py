"""A made-up site's stored jobs, for reports and scans alike."""

import numpy as np

from jobmem_exporter.base import catalogue
from jobmem_exporter.base.units import GIB, MIB
from tests.support.prometheus import Series, job_series

HOUR, DAY = 3600, 86400
LEAK_BYTES_PER_SECOND = 100_000
AWKWARD_NAMES = [
    'say "hi" \\ it\'s',
    "two\nlines",
    "../$(touch x)",
    "<script>[red]x[/red]\x1b[2J",
    "=1+1",
    ".*",
    'x"} or up{a="',
    "naïve 漢字 🐘 \ufffd",
]


def flat(times):
    return np.round(2 * GIB + np.random.default_rng(1).normal(0, MIB, len(times)))


def leaking(times):
    return flat(times) + np.round(LEAK_BYTES_PER_SECOND * (times - times[0]))


def site(now):
    def span(ago, seconds, step=60):
        return np.arange(now - ago, now - ago + seconds, step)

    def job(jobid, ago, seconds, shape=flat, step=60, **options):
        times = span(ago, seconds, step)
        return job_series(jobid, times, shape(times), **{"limit": 8 * GIB, "ending": "ended", **options})

    def spiked(times):
        return np.where(np.arange(len(times)) == 12345, 7 * GIB, flat(times))

    running = span(6 * HOUR, 6 * HOUR)
    workers = [("python", "worker", pid, (leaking(running) - GIB) / 2) for pid in (11, 12)]
    series = [
        *job(
            "100", 6 * HOUR, 6 * HOUR, leaking, ending=None, run_id="brisk-otter-41", job_name="train",
            deadline_at=now + DAY, cache=3 * GIB, shmem=MIB, gpu=GIB,
            processes=[("python", "main", 10, GIB), *workers],
        ),
        *job("101", 9 * HOUR, 4 * HOUR, leaking, ending="oom-kill", user="bob"),
        *job("102", 3 * HOUR, 3 * HOUR, ending=None, user="bob"),
        *job("103", 7 * DAY + HOUR, 7 * DAY, spiked, step=30),
        *job("104", 5 * HOUR, 2 * HOUR, deadline_at=now - 3 * HOUR - 90),
        # Two nodes in different racks; the second joins late, and knows neither owner nor run ID.
        *job("110", 5 * HOUR, 3 * HOUR, run_id="two-nodes", target_labels={"rack": "a"}),
        *job("110", 4 * HOUR, 2 * HOUR, leaking, node="n2", user="", target_labels={"rack": "b"}),
        # Requeued on the same node, and then on another.
        *job("120", 9 * HOUR, 2 * HOUR),
        *job("120", 6 * HOUR, 2 * HOUR),
        *job("120", 3 * HOUR, 2 * HOUR, node="n2"),
        # Slurm gives the last task the array's own ID.
        *job("131", 5 * HOUR, 2 * HOUR, array_job_id="130", array_index=0),
        *job("132", 5 * HOUR, 2 * HOUR, leaking, array_job_id="130", array_index=1),
        *job("130", 5 * HOUR, 2 * HOUR, array_job_id="130", array_index=2),
        # A reused ID, and a run that is named after it.
        *job("140", 6 * DAY, 2 * HOUR, leaking, user="bob"),
        *job("140", 5 * HOUR, 2 * HOUR),
        *job("141", 3 * HOUR, HOUR, run_id="140", user="bob"),
        *job("150", 5 * HOUR, 2 * HOUR, target_labels={"cluster": "east"}),
        *job("150", 5 * HOUR, 2 * HOUR, leaking, target_labels={"cluster": "west"}),
        *job("161", 5 * HOUR, HOUR, run_id="baseline"),
        *job("162", 4 * HOUR, HOUR, run_id="baseline", user="bob"),
        *job("desk", 5 * HOUR, HOUR, run_id="desk", scheduler="", totals="processes"),
        *job("desk", 3 * HOUR, HOUR, run_id="desk", scheduler="", totals="processes"),
        # The wrapper's tag is seen two scrapes in.
        *job("170", 5 * HOUR, 120, ending=None),
        *job("170", 5 * HOUR - 120, HOUR, started_at=now - 5 * HOUR, run_id="late-tag", attempt=0),
    ]  # fmt: skip
    for number, name in enumerate(AWKWARD_NAMES):
        series += job(
            name, 2 * HOUR, HOUR, run_id=name, job_name=name, scheduler="", user="carol", node=f"w{number}"
        )
    # Two replicas scrape at different moments, and each is down for a while.
    for replica, offset, down in (("a", 0, slice(30, 50)), ("b", 17, slice(70, 100))):
        times = np.delete(span(5 * HOUR, 2 * HOUR) + offset, down)
        labels = {"target_labels": {"replica": replica}, "processes": [("python", "main", 10, GIB)]}
        series += job_series("180", times, flat(times), started_at=now - 5 * HOUR, **labels)
    for jobid, shape in (("190", flat), ("191", leaking)):
        times = np.delete(span(9 * HOUR, 8 * HOUR), slice(200, 320))
        series += job_series(jobid, times, shape(times), limit=8 * GIB, ending="ended")
    # Of a job that lived between two scrapes, only what the exporter keeps after its end is stored.
    series += [
        one._replace(times=one.times[-3:], values=np.broadcast_to(one.values, len(one.times))[-3:])
        for one in job("195", HOUR, 120, lambda _: GIB, ending="oom-kill", user="erin")
        if len(one.times) > 2
    ]
    series += job("196", 3 * HOUR, 2 * HOUR, peak=6 * GIB * (np.arange(120) == 70), user="frank")
    times = span(5 * HOUR, 4 * HOUR)
    for part, options in ((slice(200), {"release": "0.1.0"}), (slice(200, None), {"ending": "ended"})):
        options |= {"started_at": times[0], "user": "erin", "limit": 8 * GIB}
        series += job_series("197", times[part], leaking(times)[part], **options)
    for jobid in ("201", "202", "200"):
        series += job(jobid, 3 * HOUR, HOUR, user="grace")
    node = {"job": "jobmem", "instance": f"n1:{catalogue.DEFAULT_PORT}"}
    series += [
        Series(catalogue.NODE_INFO.name, node | {"node": "n1"}, running, 1),
        Series(catalogue.SHM_SIZE.name, node, running, 4 * GIB),
        Series(catalogue.GPU_INFO.name, node | {"uuid": "GPU-0", "model": "A100"}, running, 1),
        Series(catalogue.GPU_TOTAL.name, node | {"uuid": "GPU-0"}, running, 40 * GIB),
    ]
    for app, shape in (("web", flat), ("queue", leaking)):
        times = span(9 * HOUR, 4 * HOUR, 15)
        series.append(Series("app_resident_bytes", {"app": app, "instance": "h:80"}, times, shape(times)))
    times = span(HOUR, 900, 15)
    return [*series, Series("brief_resident_bytes", {}, times, leaking(times))]
