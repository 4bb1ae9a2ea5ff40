"""Real Slurm and real Prometheus. alice owns the jobs, and the exporter runs as bob, with no privilege."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from jobmem_exporter.base import catalogue as metrics
from tests.support import free_port, wait_for
from tests.support.lab_jobs import GROW, Job
from tests.support.prometheus import prometheus
from tests.support.scraping import Scrape

NODES = {"n1": "127.0.0.11", "n2": "127.0.0.12"}
WAIT_FOR_STOP = "until [ -e stop ]; do sleep 0.2; done"
HOLD = """
import mmap, os, time
private, shared = b"x" * (150 << 20), mmap.mmap(-1, 50 << 20)
shared.write(memoryview(private)[: len(shared)])
with open("/var/tmp/" + os.environ["SLURM_JOB_ID"] + ".jobmem-test", "wb") as cached:
    os.unlink(cached.name)
    cached.write(memoryview(private)[: 30 << 20])
    open("ready", "w").close()
    while not os.path.exists("stop"):
        time.sleep(0.2)
"""


@pytest.fixture(scope="module")
def site(lab, tmp_path_factory):
    addresses = {node: f"{host}:{free_port()}" for node, host in NODES.items()}
    with ExitStack() as stack:
        for node, address in addresses.items():
            stack.enter_context(lab.serve("jobmem", "exporter", "--listen", address, user="bob", host=node))
        folder, on_head = tmp_path_factory.mktemp("prometheus"), lab.command(user="root")
        server = stack.enter_context(prometheus(folder, targets=addresses.values(), prefix=on_head))
        wait_for(lambda: len(server.query(metrics.NODE_INFO.name)) == 2, "both nodes to be scraped")
        yield SimpleNamespace(server=server, addresses=addresses)


def stored(site, metric, job_id):
    """The latest values, even if the last scrape timed out."""
    return site.server.query(f'last_over_time({metric.name}{{jobid="{job_id}"}}[1m])')


def submit(lab, folder, *command):
    return lab.run(*command[:-2], "--parsable", *command[-2:], cwd=folder).stdout.strip()


def report(lab, *arguments, **where):
    return json.loads(lab.run("jobmem", "report", "--json", *arguments, **where).stdout)


def test_a_leak_gets_the_same_diagnosis_from_prometheus_as_from_its_recording(lab, site):
    folder, leak = lab.folder(), "python grow.py 8 600"  # By the clock, so that it has one rate.
    (folder / "grow.py").write_text(GROW)
    job_id = submit(lab, folder, "jobmem", "sbatch", "--run-id=scraped", "--mem=350M", "--wrap", leak)
    lab.wait(job_id)
    wait_for(lambda: site.server.query(f'{metrics.JOB_RUNNING.name}{{jobid="{job_id}"}} == 0'), "the end")
    recorded = report(lab, job_id)
    for target in (job_id, "scraped"):
        scraped = report(lab, target, "--prometheus", site.server.url, user="bob")
        for key in ("verdict", "ending", "run_id", "job_id", "limit_bytes"):
            assert scraped[key] == recorded[key]
        ours, theirs = scraped["findings"][0], recorded["findings"][0]
        assert (scraped["verdict"], scraped["ending"], ours["resource"]) == ("leak", "oom-kill", "anon")
        assert ours["rate_per_second"] == pytest.approx(theirs["rate_per_second"], rel=0.1)
        assert ours["processes"][0]["pid"] == theirs["processes"][0]["pid"]
    print(f"rate: {ours['rate_per_second'] / theirs['rate_per_second'] - 1:+.2%} of the recording's")


def test_an_unwrapped_jobs_held_memory_is_the_cgroups(lab, site):
    folder = lab.folder()
    (folder / "hold.py").write_text(HOLD)
    job_id = submit(lab, folder, "sbatch", "--nodelist=n1", "--mem=400M", "--wrap", "python3 hold.py")
    wait_for((folder / "ready").exists, "the job to take its memory")

    def errors():
        script = f"cat /sys/fs/cgroup/memory/slurm*/uid_*/job_{job_id}/memory.stat"
        script += f" || cat /sys/fs/cgroup/*/*slurmstepd.scope/job_{job_id}/memory.stat"
        stat = dict(map(str.split, lab.run("sh", "-c", script, host="n1").stdout.splitlines()))
        held = sum(
            int(stat[key]) for key in (("anon", "shmem") if "anon" in stat else ("total_rss", "total_shmem"))
        )
        if held <= 200 << 20:  # The kernel brings these counters up to date every two seconds.
            return []
        found = [float(one["value"][1]) / held - 1 for one in stored(site, metrics.JOB_HELD, job_id)]
        return [error for error in found if abs(error) <= 0.01]

    def page_with_the_mapping():
        page = Scrape(lab.get(f"http://{site.addresses['n1']}/metrics"))
        return page.value(metrics.JOB_MEMORY, jobid=job_id, kind="shmem") >= 50 << 20 and page

    try:
        print(f"held: {wait_for(errors, 'held memory within 1%')[0]:+.2%} of the cgroup's")
        page = wait_for(page_with_the_mapping, "the shared mapping to be counted")
    finally:
        (folder / "stop").touch()
        lab.wait(job_id)
    assert {"user": "alice", "run_id": ""}.items() <= page.labels(metrics.JOB_INFO, jobid=job_id)[0].items()
    assert page.value(metrics.JOB_LIMIT, jobid=job_id) == 400 << 20
    assert page.value(metrics.ACCESS, access="inspect_processes") == 0


def test_an_unwrapped_jobs_kill_is_counted_though_its_cgroup_goes_at_once(lab, site):
    folder = lab.folder()
    script = f"{WAIT_FOR_STOP}; exec python3 -c 'b\"x\" * (1 << 29)'"
    job_id = submit(lab, folder, "sbatch", "--mem=100M", "--wrap", script)
    wait_for(lambda: stored(site, metrics.JOB_OOM_KILLS, job_id), "the job to be scraped")
    (folder / "stop").touch()
    assert lab.wait(job_id) == ["OUT_OF_MEMORY"]
    wait_for(lambda: site.server.query(f'{metrics.JOB_OOM_KILLS.name}{{jobid="{job_id}"}} > 0'), "the kill")


def test_a_wrapped_array_task_carries_its_identity_on_every_node_and_through_a_requeue(lab, site):
    folder = lab.folder()
    options = ("--run-id=both nodes", "--nodes=2", "--array=3", "--time=10", "--mem=100M", "--job-name=fit")
    job_id = submit(lab, folder, "jobmem", "sbatch", *options, "--wrap", f"srun sh -c '{WAIT_FOR_STOP}'")

    def attempt_on_both_nodes(attempt):
        labels = f'jobid="{job_id}",run_id="both nodes",user="alice",job_name="fit",attempt="{attempt}"'
        labels += f',array_job_id="{job_id}",array_index="3"'
        query = f"{metrics.JOB_START.name} and on(instance, jobid) {metrics.JOB_INFO.name}{{{labels}}}"
        starts = wait_for(lambda: len(found := site.server.query(query)) == 2 and found, f"attempt {attempt}")
        return min(float(one["value"][1]) for one in starts)

    try:
        first = attempt_on_both_nodes(0)
        deadlines = [float(one["value"][1]) - first for one in stored(site, metrics.JOB_DEADLINE, job_id)]
        assert deadlines == [pytest.approx(600, abs=30)] * 2
        lab.run("scontrol", "requeue", f"{job_id}_3")
        Job(lab, folder, f"{job_id}_3", "").start_again()
        assert attempt_on_both_nodes(1) > first
    finally:
        (folder / "stop").touch()
        lab.wait(job_id)
    tasks = report(lab, "both nodes", "--prometheus", site.server.url, user="bob")["tasks"]
    assert sorted((task["attempt"], len(task["nodes"])) for task in tasks) == [(0, 2), (1, 2)]
