"""Runs the leaking programs and their fixed twins with no option given, and scores what is named first.

$TORCH_PYTHON has torch, Pillow, DuckDB and augraphy 8.2.4. A whole pass takes about 20 minutes.
"""

import argparse
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jobmem
from benchmarks import holders

WORKLOADS = Path(__file__).parent.parent / "examples" / "workloads"
PROGRAMS = Path(__file__).parent / "corpus" / "programs"


@dataclass(frozen=True)
class Case:
    """`holder` is how its path ends. The line is the one marked `# LEAK`, unless `site` says otherwise."""

    script: Path
    mechanism: str
    holder: str | None = None
    site: str | None = None

    @property
    def expected_site(self):
        lines = self.script.read_text().splitlines()
        marked = next(number for number, line in enumerate(lines, 1) if "# LEAK" in line)
        return self.site or f"{self.script.name}:{marked}"


NAMED = [
    Case(WORKLOADS / "worker_accumulator.py", "container", ".outputs"),
    Case(WORKLOADS / "eval_results.py", "container", "predictions"),
    Case(WORKLOADS / "shm_kept_batches.py", "container", "seen"),
    Case(WORKLOADS / "dataloader_accumulator.py", "container", ".results", "dataloader_accumulator.py:30"),
    Case(WORKLOADS / "native_error_path.py", "native"),
]
CORPUS = [
    Case(PROGRAMS / "cycle_over_stream.py", "container", "batches"),
    Case(PROGRAMS / "dataloader_cow.py", "copy-on-write", ".rows"),
    Case(PROGRAMS / "duckdb_temp_table.py", "native"),
    Case(PROGRAMS / "gc_off_cycles.py", "gc-disabled"),
    Case(PROGRAMS / "heap_fragmentation.py", "fragmentation"),
    Case(PROGRAMS / "history_snapshots.py", "container", "reports"),
    Case(PROGRAMS / "kept_exceptions.py", "container", "failures"),
    Case(PROGRAMS / "late_onset_average.py", "autograd-graph", "spread"),
    Case(PROGRAMS / "pool_not_closed.py", "container", "history"),
    Case(PROGRAMS / "shm_batches_kept.py", "container", "masks"),
    Case(PROGRAMS / "shm_batches_read.py", "container", "masks"),
    Case(PROGRAMS / "slow_under_noise.py", "container", "trajectory"),
    Case(PROGRAMS / "torch_loss_graph.py", "autograd-graph", "total"),
    Case(PROGRAMS / "validation_outputs.py", "container", "outputs"),
    Case(PROGRAMS / "view_under_sawtooth.py", "container", "previews"),
]


def run_id(case, fixed):
    return case.script.stem + "-fixed" * fixed


def record(case, fixed, seconds):
    options = [*["--fixed"] * fixed, *(["--seconds", seconds] if seconds else [])]
    holders.record(run_id(case, fixed), [os.environ["TORCH_PYTHON"], case.script.resolve(), *options])


def diagnosed(case, fixed):
    return jobmem.diagnose(jobmem.load(run_id(case, fixed))).worst


def leaks(node):
    return [finding for finding in node.findings if finding.verdict == "leak"]


def score(case):
    """Whether the holder or mechanism is right, and whether the line is too."""
    node = diagnosed(case, fixed=False)
    found = leaks(node)
    explanation = found[0].explanation if found else None
    right = exact = False
    if explanation and explanation.mechanism == case.mechanism:
        first = explanation.holders[0] if explanation.holders else None
        right = first.path.endswith(case.holder) if first and case.holder else not first and not case.holder
        exact = right and (not first or f"{first.file}:{first.line}".endswith(case.expected_site))
    holders.show(case.script.stem, right, node)
    return right, exact


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", help="keep the recordings here, and reuse those already made")
    parser.add_argument("--at-once", type=int, default=2)
    parser.add_argument("--seconds", help="run each job for this long, as a busy machine needs")
    parser.add_argument(
        "chosen", nargs="*", metavar="WORD", help="only the jobs with one of these in their names"
    )
    arguments = parser.parse_args()
    os.environ["JOBMEM_DIR"] = arguments.runs or tempfile.mkdtemp(prefix="explain-")
    cases = [case for case in NAMED + CORPUS if any(w in case.script.stem for w in arguments.chosen or [""])]
    with ThreadPoolExecutor(arguments.at_once) as pool:
        for made in [
            pool.submit(record, case, fixed, arguments.seconds) for fixed in (False, True) for case in cases
        ]:
            made.result()
    named, corpus = ([score(case) for case in part if case in cases] for part in (NAMED, CORPUS))
    blamed = [
        case.script.stem for case in cases if any(leak.holders for leak in leaks(diagnosed(case, True)))
    ]
    print(f"Workloads, holder and line    {sum(exact for _, exact in named)} of {len(named)} (target: all)")
    print(f"Corpus, holder or mechanism   {sum(right for right, _ in corpus)} of {len(corpus)} (target: 80%)")
    print(f"Fixed twins with a holder     {len(blamed)} of {len(cases)} (target: 0)", *blamed)


if __name__ == "__main__":
    main()
