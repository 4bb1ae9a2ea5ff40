import json
import os
import signal
import subprocess
import sys

from tests.support import JOBMEM, WORKLOADS, jobmem, wait_for


def test_a_leak_in_workers_is_named_even_after_the_job_is_killed(runs_folder):
    script = WORKLOADS / "worker_accumulator.py"
    command = [JOBMEM, "run", "--explain", "--", "setsid", sys.executable, script, "--seconds", "120"]

    def asks():
        lines = [
            line for path in runs_folder.glob("*/*.probe.*.jsonl") for line in path.read_text().splitlines()
        ]
        return [json.loads(line) for line in lines if '"role":"worker"' in line]

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        wait_for(lambda: len(asks()) >= 7, "seven looks at a worker", seconds=110)
        os.killpg(os.getpgid(asks()[-1]["pid"]), signal.SIGKILL)
        report = job.communicate()[1]
    line = next(number for number, text in enumerate(script.open(), 1) if "# LEAK" in text)
    assert "chain.outputs, a list of ndarrays" in report
    assert f"appended at worker_accumulator.py:{line}" in report
    holder = json.loads(jobmem("report", "--json").stdout)["findings"][0]["holders"][0]
    assert (holder["path"], holder["file"], holder["line"]) == (
        "chain.outputs",
        "worker_accumulator.py",
        line,
    )
