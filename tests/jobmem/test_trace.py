import shlex
import subprocess
import sys

from tests.support import jobmem

LEAK = """import ctypes, multiprocessing

def work(_):
    for _ in range(20):
        ctypes.CDLL(None).malloc(1 << 20)

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.map(work, [1])
    raise SystemExit(3)
"""


def test_it_finds_the_line_in_a_spawned_worker_and_its_next_command_works(tmp_path):
    (tmp_path / "job.py").write_text(LEAK)
    traced = jobmem("trace", "--", sys.executable, "job.py", cwd=tmp_path)
    first, *_, last = traced.stderr.partition("that was running:\n")[2].splitlines()
    assert traced.returncode == 3
    assert first.split() == ["20", "MiB", f"{tmp_path}/job.py:5", "work"]
    subprocess.run(shlex.split(last.partition(": ")[2]), cwd=tmp_path, check=True, capture_output=True)


def test_a_sites_own_start_up_file_still_runs(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("whose = 'theirs'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    program = "import sys; print(sys.modules['sitecustomize'].whose)"
    assert jobmem("trace", "--", sys.executable, "-c", program, cwd=tmp_path).stdout == "theirs\n"


def test_it_says_why_nothing_was_traced(tmp_path):
    (tmp_path / "memray.py").write_text("raise ImportError")
    without = jobmem(
        "trace", "--", "sh", "-c", f'PYTHONPATH=$PYTHONPATH:{tmp_path} {sys.executable} -c ""', cwd=tmp_path
    )
    assert f"{sys.executable} -m pip install memray" in without.stderr
    assert "No Python process" in jobmem("trace", "--", "true", cwd=tmp_path).stderr
    assert "Cannot run nothing-here" in jobmem("trace", "--", "nothing-here", cwd=tmp_path).stderr
