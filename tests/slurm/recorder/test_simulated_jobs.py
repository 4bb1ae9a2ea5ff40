"""Real processes with a scheduler's variables, but no scheduler: the PATH leads to none of its programs."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from jobmem_slurm.common.options import Options
from jobmem_slurm.submit.sbatch_script import attaching_line, wrap_script
from tests.slurm.wrapped import more_rows
from tests.support import JOBMEM, jobmem

NO_SLURM = {"PATH": str(Path(JOBMEM).parent)}


def environment(**variables):
    return os.environ | NO_SLURM | {name: str(value) for name, value in variables.items()}


def report(*target):
    result = jobmem("report", "--json", *target, env=environment())
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def start_batch_script(path, text, **variables):
    path.write_bytes(text)
    path.chmod(0o700)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([path], env=environment(**variables), text=True, **pipes)


def test_array_tasks_start_at_once_under_one_run_id(tmp_path):
    """benchmarks.slurm_jobs starts 200 on real Slurm."""
    options = Options.checked("job", "sweep")
    script = wrap_script(b"#!/bin/sh\nexit $((SLURM_ARRAY_TASK_ID % 2))\n", options.supervisor_command())
    tasks = [
        start_batch_script(
            tmp_path / f"script-{index}",
            script,
            SLURM_JOB_ID=1000 + index,
            SLURM_ARRAY_JOB_ID=1199,
            SLURM_ARRAY_TASK_ID=index,
            SLURM_JOB_END_TIME=int(time.time()) + 3600,
        )
        for index in range(20)
    ]
    logs = [task.communicate()[1] for task in tasks]
    assert [task.returncode for task in tasks] == [0, 1] * 10
    assert all(f"jobmem: Job 1199_{index} " in log for index, log in enumerate(logs))
    endings = {task["array_index"]: task["ending"] for task in report("1199")["tasks"]}
    assert endings == {index: "failed" if index % 2 else "completed" for index in range(20)}
    assert [task["array_index"] for task in report("1199_17")["tasks"]] == [17]


def test_a_site_with_no_memory_cgroup_gets_process_totals_and_is_told(tmp_path, runs_folder):
    line = attaching_line(Options.checked("job", None).supervisor_command())
    script = f"#!/bin/sh\n{line}\npython -c 'kept = b\"x\" * (80 << 20); print(flush=True); input()'\n"
    job = start_batch_script(tmp_path / "script", script.encode(), SLURM_JOB_ID=5)
    job.stdout.readline()
    more_rows(runs_folder)
    job.communicate("\n")
    assert 80 << 20 < report("job-5")["peak_held_bytes"] < 120 << 20
    assert "no memory cgroup" in jobmem("report", "5", env=environment()).stdout


@pytest.mark.parametrize(
    ("variables", "job_id"),
    [
        ({"PBS_JOBID": "12.head"}, "12.head"),
        ({"LSB_JOBID": 77, "LSB_JOBINDEX": 5}, "77_5"),
        ({"JOB_ID": 31, "SGE_ROOT": "/sge", "SGE_TASK_ID": "undefined"}, "31"),
    ],
)
def test_run_knows_the_jobs_of_other_schedulers(variables, job_id):
    result = jobmem("run", "--", "/bin/sleep", "0.5", env=environment(**variables))
    assert result.stderr.splitlines()[-1].startswith(f"jobmem: Job {job_id} completed")
    assert report(job_id)["job_id"] == job_id


def test_each_command_that_ranks_run_in_turn_is_a_task_with_one_report():
    step = {"SLURM_JOB_ID": 9, "SLURM_STEP_ID": 2, "SLURM_STEP_NUM_TASKS": 3}
    for status in (0, 1):
        ranks = [
            subprocess.Popen(
                [JOBMEM, "run", "--", "/bin/sh", "-c", f"/bin/sleep 1; exit {status}"],
                env=environment(**step, SLURM_PROCID=rank),
                stderr=subprocess.PIPE,
                text=True,
            )
            for rank in range(3)
        ]
        assert "".join(rank.communicate()[1] for rank in ranks).count("Report: jobmem report job-9.2") == 1
    tasks = report("job-9.2")["tasks"]
    assert sorted((task["ending"], len(task["nodes"])) for task in tasks) == [("completed", 1), ("failed", 1)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["job.sh"], "sbatch is not on the PATH"),
        (["--unheard-of", "job.sh"], "sbatch is not on the PATH"),
        (["--run-id", " ", "job.sh"], "The run ID is empty"),
        (["--run-id", "x" * 81, "job.sh"], "longer than 80 bytes"),
        (["--interval", "nan", "job.sh"], "between 0.05 and 3600"),
    ],
)
def test_what_cannot_be_submitted_gets_a_clear_message(words, message):
    result = jobmem("sbatch", *words, env=environment())
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr
