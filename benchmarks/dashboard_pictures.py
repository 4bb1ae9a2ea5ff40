"""Draws each dashboard against real jobs on the lab's Slurm, for docs/admins.md, which shows the tops of two.

As root:  python -m benchmarks.dashboard_pictures FOLDER
"""

import sys
import time
from pathlib import Path

from tests.support import wait_for
from tests.support.drawn_dashboards import address, draw
from tests.support.lab import cluster
from tests.support.lab_jobs import GROW
from tests.support.lab_site import open_folder, site
from tests.support.prometheus import prometheus

WATCHED_SECONDS = 100
HOLD = "import sys, time; kept = b'x' * (int(sys.argv[1]) << 20); time.sleep(600)"
# The owner, the run ID of a wrapped job, sbatch's options and the command.
JOBS = {
    "train": ("alice", "resnet-lr3", "-N2 --mem=700M -t 240", "srun python grow.py 2.5 600 SLURM_PROCID 1"),
    "evaluate": ("bob", None, "--mem=600M -t 60", "python grow.py 0.5 600"),
    "finetune": ("alice", "resnet-lr1", "--mem=2G -t 10", "python grow.py 1 600"),
    "align": ("bob", None, "--mem=400M -t 60", "python hold.py 380"),
    "embed": ("bob", None, "--mem=200M -t 60", "python grow.py 4 600"),
    "tokenize": ("alice", "corpus", "--mem=8G -t 60", "python hold.py 150"),
}


def watch(folder):
    """Returns the settings, the period and the job IDs, and leaves Prometheus's data in the folder."""
    with cluster() as lab, site(lab, folder) as running:
        start, ids = time.time(), {}
        for name, (user, run_id, options, command) in JOBS.items():
            home = lab.folder(user)
            wrapper = ["jobmem", "sbatch", "--run-id", run_id] if run_id else ["sbatch"]
            for file, text in {"grow.py": GROW, "hold.py": HOLD}.items():
                (home / file).write_text(text)
            line = [*wrapper, "--parsable", "-J", name, *options.split(), "--wrap", command]
            ids[name] = lab.run(*line, user=user, cwd=home).stdout.strip()
        time.sleep(WATCHED_SECONDS)
        wait_for(lambda: running.server.query("jobmem_job_oom_kills_total > 0"), "the kill")
        return running.config, (start, time.time() - 2), ids


def pictures(folder, out, config, period, ids):
    with prometheus(folder / "server") as server:
        draw(
            server,
            config,
            out,
            cluster=address("cluster", *period),
            job=address("job", *period, jobid=ids["train"]),
            killed=address("job", *period, jobid=ids["embed"]),
            runs=address("runs", *period, run_id=["resnet-lr1", "resnet-lr3"]),
            node=address("node", *period, node="n1"),
            usage=address("usage", *period),
        )


if __name__ == "__main__":
    with open_folder() as folder:
        pictures(folder, Path(sys.argv[1]).resolve(), *watch(folder))
