"""Does the advice work? Each program in cures/ is run, changed as its report says, and run again.

python -m benchmarks.recipes [PATTERN] [--python PYTHON]

PYTHON needs the libraries that the programs import, and memray. The others need g++, java and R.
A job that completes unharmed may get no advice. It is then run under a limit that kills it, which needs root.
Where the advice is a command that finds the line, that command is run too.
Ray is left out: as it starts it asks the cloud's metadata addresses, even with usage statistics off.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jobmem
from tests.support import JOBMEM, sized_jobs

CURES = Path(__file__).with_name("cures")
RECIPES = {
    "dataloader_cache.py": "unbounded-cache",
    "dataloader_batches.py": "views|dataloader-batches",
    "pool_backlog.py": "pool-backlog",
    "executor_backlog.py": "executor-backlog",
    "pool_workers.py": "foreign-call",
    "trainer_logits.py": "trainer-logits",
    "lightning_outputs.py": "lightning-outputs",
    "matplotlib_figures.py": "matplotlib-figures",
    "dask_futures.py": "dask-futures",
    "jax_shapes.py": "compiled-again|jax-recompilation",
    "pandas_concatenation.py": "pandas-concatenation",
    "h5py_datasets.py": "h5py-files",
    "logging_handlers.py": "logging-handlers",
    "abandoned_threads.py": "threads",
    "glibc_retention.py": "glibc-retention",
    "arrow_retention.py": "arrow-retention",
    "too_many_workers.py": "fewer-workers",
    "Sessions.java": "jvm-heap",
    "kept_models.R": "r-kept",
    "missing_delete.cpp": "cpp-delete",
}
# Each job is taken to have had this much more than its peak, so that twice the work would not fit.
LIMIT_OVER_PEAK = 1.1
KILLING_SHARE = 0.9
QUIET = {"OMP_NUM_THREADS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def command_for(source, python, folder):
    if source.suffix == ".cpp":
        subprocess.run(["g++", "-g", "-o", folder / source.stem, source], check=True)
        return [folder / source.stem]
    return [*{".py": [python], ".java": ["java", "-Xmx200m"], ".R": ["Rscript"]}[source.suffix], source]


def recorded(run_id, command, folder, prefix=()):
    """The last line that it printed."""
    wrapped = [*prefix, JOBMEM, "run", "--run-id", run_id, "--", *command]
    job = subprocess.run(wrapped, cwd=folder, capture_output=True, text=True)
    return job.stdout.splitlines()[-1] if job.returncode == 0 else f"exit status {job.returncode} of {run_id}"


def finds_the_line(advice, source, command, folder):
    """Pastes the advice's commands into a shell."""
    prefix, *after = re.findall("`([^`]+)`", advice.partition("put ")[2])
    script = "; ".join([f"{prefix} {shlex.join(map(str, command))}", *after])
    path = f"{Path(JOBMEM).parent}:{os.environ['PATH']}"
    ran = subprocess.run(script, shell=True, cwd=folder, capture_output=True, env=os.environ | {"PATH": path})
    line = next(n for n, text in enumerate(source.read_text().splitlines(), 1) if "LEAK" in text)
    return f"{source.name}:{line}".encode() in ran.stdout + ran.stderr


def try_out(name, options):
    source = CURES / name
    with tempfile.TemporaryDirectory() as temporary:
        command = command_for(source, options.python, folder := Path(temporary))
        before, after = f"{source.stem}-before", f"{source.stem}-after"
        same = recorded(before, command, folder) == recorded(after, [*command, "cured"], folder)
        limit = jobmem.diagnose(jobmem.load(before)).peak_held_bytes * LIMIT_OVER_PEAK
        diagnoses = [jobmem.diagnose(jobmem.load(run_id, limit=limit)) for run_id in (before, after)]
        given = {advice.recipe: advice.text for advice in diagnoses[0].worst.advice}
        if diagnoses[0].worst.excess_workers:  # A pool would replace its killed workers for ever.
            given["fewer-workers"] = "The Memory line says how many."
        if was_killed := not given and os.geteuid() == 0:
            with sized_jobs.own_cgroup(int(diagnoses[0].peak_held_bytes * KILLING_SHARE)) as (_, prefix):
                recorded(killed := f"{source.stem}-killed", command, folder, prefix)
            given = {each.recipe: each.text for each in jobmem.diagnose(jobmem.load(killed)).worst.advice}
        advice = next((text for recipe, text in given.items() if re.fullmatch(RECIPES[name], recipe)), None)
        found = advice and (
            "to find the line" not in advice or finds_the_line(advice, source, command, folder)
        )
    outcome = jobmem.compare(*diagnoses).outcome
    works = bool(found) and same and outcome in ("fixed", "reduced")
    result = "same result" if same else "OTHER RESULT"
    recipes = (", ".join(given) or "-") + ", after a kill" * was_killed
    print(f"{'ok' if works else 'MISS':5}{name:26}{result:14}{outcome:14}{recipes}", flush=True)
    return works


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("only", nargs="?", default="")
    parser.add_argument("--python", default=os.environ.get("FRAMEWORKS_PYTHON", sys.executable))
    parser.add_argument("--keep", help="a folder for the recordings")
    parser.add_argument("--at-once", type=int, default=3)
    options = parser.parse_args()
    names = [name for name in RECIPES if re.search(options.only, name)]
    with tempfile.TemporaryDirectory() as runs, ThreadPoolExecutor(options.at_once) as pool:
        os.environ.update(QUIET, JOBMEM_DIR=options.keep or runs)
        results = list(pool.map(lambda name: try_out(name, options), names))
    print(f"{sum(results)} of {len(results)} got their recipe, kept their result, and improved. Target: all.")


if __name__ == "__main__":
    main()
