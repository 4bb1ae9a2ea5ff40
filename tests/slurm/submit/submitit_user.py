"""A researcher's use of jobmem.Executor, on whichever cluster is named. It prints what it saw, as JSON."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time

import submitit

import jobmem

UNDER_WAY = ("UNKNOWN", "PENDING", "RUNNING", "REQUEUED")


def where(number=0):
    time.sleep(1)
    return [number, *map(os.environ.get, ("JOBMEM_RUN_ID", "FROM_SETUP", "FROM_PYTHON"))]


def grow_until_killed():
    kept = []
    for _ in range(3000 if "SLURM_JOB_ID" in os.environ else 30):
        kept.append(b"x" * (1 << 20))
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGKILL)  # A local job has no limit to do it.


class Resumable(submitit.helpers.Checkpointable):
    starts = 0

    def __call__(self):
        self.starts += 1
        time.sleep(1)
        if self.starts == 1:
            if "SLURM_JOB_ID" in os.environ:
                subprocess.run(["scancel", "--signal=USR2", os.environ["SLURM_JOB_ID"]], check=True)
            else:
                os.kill(os.getppid(), signal.SIGUSR2)
            time.sleep(200)
        return self.starts


def wait_until_over(job):
    """A result comes while the job, and so its recorder, still runs."""
    while job.state in UNDER_WAY:
        time.sleep(0.5)
        job.get_info(mode="force")


def endings(job):
    return [task.ending for task in jobmem.load(job).tasks]


def main(cluster):
    python = {f"{cluster}_python": f"env FROM_PYTHON=yes {sys.executable}"}
    executor = jobmem.Executor("logs", cluster, run_id="sweep 7", **python)
    executor.update_parameters(timeout_min=30, mem_gb=0.25, slurm_setup=["export FROM_SETUP=$FROM_SETUP+"])
    resumed, killed = executor.submit(Resumable()), executor.submit(grow_until_killed)
    jobs = [executor.submit(where), *executor.map_array(where, [1, 2])]
    with executor.batch():
        jobs += [executor.submit(where, number) for number in (3, 4)]
    executor.update_parameters(tasks_per_node=2, nodes=2 if cluster == "slurm" else 1, mem_gb=0.5)
    wide = executor.submit(where)
    print(resumed.job_id, flush=True)
    seen = {
        "results": [pickle.loads(pickle.dumps(job)).result() for job in jobs],
        "wide": len(wide.results()),
    }
    killed._results_timeout_s = 0
    resumed.result()
    for job in (*jobs, wide, resumed, killed):
        wait_until_over(job)
    seen |= {"error": str(killed.exception()), "starts": resumed.result()}
    seen["run_ids"] = list({job.run_id for job in (*jobs, wide, wide.task(1))})
    seen["tasks"] = [len(jobmem.load(job).tasks) for job in jobs]
    seen["nodes"] = [len(task.tracks) for task in jobmem.load(wide).tasks]
    seen["killed"] = endings(killed)
    seen["resumed"] = [[task.attempt for task in jobmem.load(resumed).tasks], endings(resumed)[0]]
    print(json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1])
