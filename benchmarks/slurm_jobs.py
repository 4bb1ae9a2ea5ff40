"""What `jobmem sbatch` costs a job on real Slurm, how good its forecast is, and 200 array tasks at once.

Needs root, for the lab. Name `cost`, `time_added`, `forecasts` or `array` to run only that part.
"""

import json
import re
import statistics
import sys
import time

from jobmem_analysis.diagnose import diagnose
from jobmem_analysis.readers.recording.assembly import read_recordings
from jobmem_exporter.base.units import MIB
from tests.support import wait_for
from tests.support.lab import cluster
from tests.support.lab_jobs import submit

# For each of our processes on a host: nanoseconds of CPU, and PSS in KiB.
OURS = r"""for pid in $(pgrep -f '[j]obmem_slurm|^cat - /dev/null'); do
    echo $(cat /proc/$pid/task/*/schedstat | awk '{n += $1} END {printf "%.0f", n}') \
        $(awk '/^Pss:/ {print $2}' /proc/$pid/smaps_rollup); done"""
WATCH_SECONDS = 30
ARRAY_TASKS = 200


def cost(lab):
    job = submit(lab, "-N2", "-n8", "--mem=1G", "job.sh", script="echo started; srun python grow.py 0 80")
    job.wait_for("started")

    def read(host):
        rows = [line.split() for line in lab.run("sh", "-c", OURS, host=host).stdout.splitlines()]
        return sum(int(row[0]) for row in rows) / 1e9, sum(int(row[1]) for row in rows) << 10

    time.sleep(35)  # Readings come more often at first.
    before = {host: read(host) for host in ("n1", "n2")}
    time.sleep(WATCH_SECONDS)
    for host, name in (("n1", "the script's node"), ("n2", "another node")):
        cpu_seconds, pss_bytes = read(host)
        share = (cpu_seconds - before[host][0]) / WATCH_SECONDS
        print(f"{name}: {share:.2%} of a core (target 1%), {pss_bytes / MIB:.1f} MiB PSS (target 30)")
    job.wait()


def time_added(lab):
    def times(wrapped, nodes):
        script = "date +%s.%N > first; sleep 11; date +%s.%N > last"  # Long enough to be analysed.
        job = submit(lab, "--hold", f"-N{nodes}", "--mem=1G", "job.sh", script=script, wrapped=wrapped)
        watch = f"scontrol release {job.id}; t() {{ squeue -h -j {job.id} -t $1; }}; "
        watch += 'until [ "$(t R)" ]; do sleep 0.05; done; date +%s.%N; '
        watch += 'while [ "$(t R)" ]; do sleep 0.05; done; date +%s.%N'
        began, ended = map(float, job.run("sh", "-c", watch).stdout.split())
        assert not wrapped or "STABLE" in job.log()
        return float(job.log("first")) - began, ended - float(job.log("last"))

    for nodes in (1, 2):
        plain, wrapped = ([times(each, nodes) for _ in range(3)] for each in (False, True))
        start, end = (
            statistics.median(row[n] for row in wrapped) - statistics.median(row[n] for row in plain)
            for n in (0, 1)
        )
        print(f"{nodes} node(s): starts {start:.1f} s later, and holds the allocation {end:.1f} s longer")


def forecasts(lab):
    """From the lines that the recording had at half the time of the first kill."""
    commands = ("$W/eval_results.py --seconds 120", "$W/worker_accumulator.py --seconds 120", "grow.py 4 200")
    jobs = {each: submit(lab, "--mem=450M", "job.sh", script=f"python {each}") for each in commands}
    for command, job in jobs.items():
        [path] = wait_for(lambda job=job: list(job.folder.glob("runs/*/*.jsonl")), "the recording")
        # A parent may wait for ever for a worker that was killed.
        while not (rows := read_recordings([str(path)], ask_sacct=False).job)["oom_kills"].any():
            time.sleep(2)
        job.run("scancel", job.id)
        death = rows["time_s"][rows["oom_kills"] > 0].iloc[0]
        lines = [line for line in path.read_text().splitlines() if json.loads(line).get("t", 0) <= death / 2]
        (job.folder / "half").write_text("\n".join(lines) + "\n")
        half = read_recordings([str(job.folder / "half")], ask_sacct=False)
        foreseen = half.tasks[0].seconds + diagnose(half).to_dict()["seconds_to_limit"]
        print(
            f"{command.split()[0].removeprefix('$W/')}: killed at {death:.1f} s,"
            f" foreseen for {foreseen:.1f} s, {abs(foreseen - death) / death:.1%} off (target 10%)"
        )


def array(lab):
    """Each waits for all the others, so that they really do run at once."""
    script = (
        "touch up.$SLURM_ARRAY_TASK_ID; until [ -e go ]; do sleep 5; done; exit $((SLURM_ARRAY_TASK_ID % 2))"
    )
    job = submit(lab, f"--array=1-{ARRAY_TASKS}", "--mem=64M", "job.sh", script=script)
    wait_for(lambda: len(list(job.folder.glob("up.*"))) == ARRAY_TASKS, "all tasks to start", 600)
    (job.folder / "go").touch()
    states = job.wait()
    tasks = job.report()["tasks"]
    right = sum(task["ending"] == ("failed" if task["array_index"] % 2 else "completed") for task in tasks)
    lines = len(re.findall(r"jobmem: Job \d+_\d+ (?:completed|failed)", job.log()))
    print(
        f"{ARRAY_TASKS} array tasks at once: {states.count('COMPLETED')} completed,"
        f" {states.count('FAILED')} failed (target half each); {right} recorded with the right ending,"
        f" {lines} with their line in the log"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cost, time_added, forecasts, array)}
    for name in sys.argv[1:] or parts:
        with cluster() as running:
            parts[name](running)
