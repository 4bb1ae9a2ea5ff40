"""Runs jobs whose growth no holder explains, with no option, and checks what it is said to be made of."""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jobmem

HERE = Path(__file__).parent
SECONDS = "40"


def cases(built):
    """By name: the command, the verdict (None for any), the mechanism, and words of the report."""

    def python(kind):
        return [sys.executable, HERE / "job.py", kind, SECONDS, built / "libpool.so"]

    def java(heap, kept):
        return ["java", f"-Xmx{heap}", "-cp", built, "Simulation", kept, SECONDS]

    return {
        "small_objects": (python("small_objects"), "leak", "lost-references", "list_iterator"),
        "large_objects": (python("large_objects"), "leak", "lost-references", "str in tuple in list"),
        "cycles": (python("cycles"), "leak", "uncollected-cycles", "Table"),
        "freed": (python("freed_below_a_block"), "levelled-off", "allocator-retention", "free inside malloc"),
        "own_allocator": (python("own_allocator"), None, "allocator-retention", "given back"),
        "missing_free": (python("missing_free"), "leak", "native", "60,008 bytes"),
        "in_workers": (
            python("missing_free_in_workers"),
            "leak",
            "native",
            "malloc blocks in use, of about 25",
        ),
        "solver": ([built / "solver", SECONDS], "leak", "native", "malloc blocks in use, of about 32"),
        "java_leak": (java("200m", "2"), "leak", "jvm-heap", "after collection"),
        "java_healthy": (java("1g", "0"), "stable", None, ""),
    }


def build(folder):
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", folder / "libpool.so", HERE / "pool.c"], check=True)
    subprocess.run(["g++", "-o", folder / "solver", HERE / "solver.cpp"], check=True)
    subprocess.run(["javac", "-d", folder, HERE / "Simulation.java"], check=True)


def record(name, command):
    if not Path(os.environ["JOBMEM_DIR"], name).exists():
        subprocess.run(
            [sys.executable, "-m", "jobmem", "run", "--run-id", name, "--", *command], capture_output=True
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.contents", description=__doc__)
    parser.add_argument("--runs", help="keep the recordings here, and reuse those already made")
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JOBMEM_DIR"] = runs or os.path.join(folder, "runs")
        build(Path(folder))
        chosen, right = cases(Path(folder)), 0
        with ThreadPoolExecutor(len(chosen)) as pool:
            list(pool.map(record, chosen, [command for command, *_ in chosen.values()]))
        for name, (_, verdict, mechanism, words) in chosen.items():
            diagnosis = jobmem.diagnose(jobmem.load(name))
            found = diagnosis.verdict, diagnosis.worst.mechanism
            is_right = found == (verdict or found[0], mechanism) and words in " ".join(str(diagnosis).split())
            right += is_right
            print(f"{name:16}{'right' if is_right else 'WRONG'}  {found[0]}, {found[1]}")
            if not is_right:
                print(diagnosis)
    print(f"Right in {right} of {len(chosen)} (target: all)")


if __name__ == "__main__":
    main()
