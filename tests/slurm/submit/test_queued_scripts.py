"""A job may wait in the queue while jobmem is upgraded beneath it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from jobmem_exporter import launch

# As release 0.1.0 wrote it, but for the paths of its installation.
QUEUED = Path(__file__).with_name("queued-by-0.1.0.sh")


def test_a_script_queued_by_the_first_release_runs_and_is_recorded(tmp_path, runs_folder):
    installation = {
        "@PYTHON@": sys.executable,
        "@EXPORTER@": str(Path(launch.__file__).parents[1]),
        "@PATH@": launch.python_command(launch.ENTRY)[4],
        "@RUNS@": str(runs_folder),
    }
    text = QUEUED.read_text()
    for name, value in installation.items():
        text = text.replace(name, value)
    script = tmp_path / "slurm_script"
    script.write_text(text)
    script.chmod(0o700)
    job = os.environ | {"SLURM_JOB_ID": "7", "SLURM_JOB_END_TIME": "99999999999"}
    result = subprocess.run([script, "a b"], env=job, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (3, "ran a b\n")
    assert "jobmem: Job 7 failed after" in result.stderr
    [recording] = runs_folder.glob("queued/7.*.jsonl")
    assert json.loads(recording.read_text().splitlines()[0])["header"]["run_id"] == "queued"
