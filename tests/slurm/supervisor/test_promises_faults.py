"""Whatever goes wrong with jobmem, the disk or the job, the job's outcome and the recording survive."""

import json
import os
import shutil
import signal
import stat
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import jobmem
from tests.slurm.wrapped import gone, more_rows, recorder_of, rows, started
from tests.support import jobmem as cli
from tests.support import missing, need, need_root, wait_for
from tests.support.kill_drill import kill_one

WAITS = "import sys; sys.stdin.read(); print('result'); sys.exit(7)"


def finish(job):
    """The job's outcome must be its own. Returns our warnings."""
    output, errors = job.communicate("")
    assert (output, job.returncode) == ("result\n", 7)
    assert "Traceback" not in errors
    return [line for line in errors.splitlines() if "not affected" in line]


@pytest.mark.parametrize("recorder_too", [False, True])
def test_report_after_sigkill_of_everything(recorder_too, runs_folder):
    with started(WAITS) as job:
        more_rows(runs_folder, 4)
        recorder, written = recorder_of(job), len(rows(runs_folder))
        if recorder_too:
            recorder.kill()
        os.killpg(job.pid, signal.SIGKILL)
        job.wait()
        wait_for(lambda: gone(recorder), "the recorder to go")
    assert len(jobmem.load().job) >= written
    assert json.loads(cli("report", "--json").stdout)["ending"] == "unknown"


def test_report_and_list_while_the_job_runs(runs_folder):
    with started(WAITS, "--run-id", "live") as job:
        more_rows(runs_folder)
        assert "has been running for" in cli("report", "live").stdout
        assert json.loads(cli("list", "--json").stdout)[0]["ending"] == "running"
        assert "still running" in cli("clean", "live").stdout
        assert finish(job) == []
    assert jobmem.load("live").tasks[0].ending == "failed"


def test_a_recorder_that_keeps_crashing_costs_one_line(runs_folder):
    with started(WAITS) as job:
        for _ in range(4):
            more_rows(runs_folder)
            recorder = recorder_of(job)
            recorder.kill()
            wait_for(lambda recorder=recorder: not recorder.is_running(), "it to be reaped")
        assert len(finish(job)) == 1
    run = jobmem.load()
    assert (run.tasks[0].exit_code, run.job["time_s"].is_monotonic_increasing) == (7, True)
    assert len(run.job) >= 8


def test_a_recorder_that_hangs_costs_one_line(runs_folder):
    with started(WAITS) as job:
        more_rows(runs_folder)
        recorder = recorder_of(job)
        recorder.suspend()
        assert len(finish(job)) == 1
    wait_for(lambda: gone(recorder), "the stuck recorder to be ended")
    assert jobmem.load().tasks[0].exit_code == 7


def test_a_folder_that_cannot_be_made_costs_one_line(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("JOBMEM_DIR", str(tmp_path / "file" / "runs"))
    with started(WAITS) as job:
        (warning,) = finish(job)
    assert "JOBMEM_DIR" in warning


def test_a_folder_that_hangs_does_not_hold_the_job(runs_folder):
    with started(WAITS) as job:
        more_rows(runs_folder)
        # Opening a pipe that nobody reads blocks for ever, as a dead file server would.
        (path,) = runs_folder.glob("*/*.jsonl")
        os.mkfifo(runs_folder / "pipe")
        os.replace(runs_folder / "pipe", path)
        descriptors = Path(f"/proc/{recorder_of(job).pid}/fd")

        def has_let_go():
            with suppress(FileNotFoundError):  # It closed one as we looked.
                return not any("jsonl" in os.readlink(link) for link in descriptors.iterdir())

        wait_for(has_let_go, "it to reopen")
        assert len(finish(job)) == 1


def test_a_folder_that_vanishes_comes_back(runs_folder):
    with started(WAITS) as job:
        more_rows(runs_folder)
        shutil.rmtree(runs_folder, ignore_errors=True)
        more_rows(runs_folder)
        finish(job)
    assert set(jobmem.load().processes["role"]) == {"main"}


def test_the_disk_fills_and_frees_up(tmp_path, monkeypatch):
    need_root("to mount a small file system")
    disk = tmp_path / "disk"
    disk.mkdir()
    monkeypatch.setenv("JOBMEM_DIR", str(disk))
    mount = f'mount -t tmpfs -o size=64k none {disk} && exec "$@"'
    prefix = [need("unshare", "util-linux"), "--mount", "sh", "-c", mount, "sh"]
    with started(WAITS, "--interval", "0.05", prefix=prefix) as job:
        recorder_of(job)
        inside = Path(f"/proc/{job.pid}/root{disk}")
        more_rows(inside)
        subprocess.run(["dd", "if=/dev/zero", f"of={inside}/ballast"], capture_output=True)
        assert "No space left" in job.stderr.readline()
        (inside / "ballast").unlink()
        more_rows(inside, 3)
        (path,) = inside.glob("*/*.jsonl")
        shutil.copy(path, tmp_path / "copy.jsonl")
        assert finish(job) == []
    run = jobmem.load(tmp_path / "copy.jsonl")
    assert any("No space left" in note for note in run.tasks[0].tracks[0].notes)
    assert len(run.processes) == len(run.job)


def test_a_suspended_job_leaves_a_gap_and_goes_on(runs_folder):
    with started(WAITS) as job:
        more_rows(runs_folder)
        everyone = [psutil.Process(job.pid), *psutil.Process(job.pid).children()]
        for process in everyone:
            process.suspend()
        wait_for(lambda: all(each.status() == psutil.STATUS_STOPPED for each in everyone), "all to stop")
        for process in everyone:
            process.resume()
        more_rows(runs_folder)
        assert finish(job) == []


def test_a_reused_run_id_overwrites_nothing(runs_folder):
    cli("run", "--run-id", "again", "--", "sh", "-c", "exit 3")
    before = {path: path.read_bytes() for path in runs_folder.glob("*/*")}
    cli("run", "--run-id", "again", "--", "true")
    assert before
    assert {path: path.read_bytes() for path in before} == before
    assert [(task.attempt, task.exit_code) for task in jobmem.load("again").tasks] == [(0, 3), (1, 0)]


def test_what_is_written_is_private_and_holds_no_arguments(runs_folder, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret-in-environment")
    with started(f"'secret-in-arguments'; {WAITS}", umask=0) as job:
        more_rows(runs_folder, 12)
        wait_for(lambda: list(runs_folder.glob("*/*.inspection")), "the inspector's file")
        assert not any("secret" in argument for argument in recorder_of(job).cmdline())
        finish(job)
    files = list(runs_folder.glob("*/*"))
    assert {path.suffix for path in files} == {".jsonl", ".inspection", ".html"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert {stat.S_IMODE(path.stat().st_mode) for path in (runs_folder, files[0].parent)} == {0o700}
    assert not any("secret" in path.read_text() for path in files)


@pytest.mark.parametrize(
    "run_id", ["../../up", "a b'c\"d", "$(touch x)", "<script>", "=1+1", "-x", "é/.", ".."]
)
def test_run_ids_stay_text(run_id, runs_folder, tmp_path):
    done = cli("run", f"--run-id={run_id}", "--", "sh", "-c", 'printf %s "$JOBMEM_RUN_ID"', cwd=tmp_path)
    assert done.stdout == run_id
    assert {path.parent.parent for path in tmp_path.rglob("*") if path.is_file()} == {runs_folder}
    assert jobmem.load(run_id).run_id == run_id


@pytest.mark.parametrize("run_id", ["", "a\nb", "\x1b[2J", "x" * 81])
def test_a_bad_run_id_is_refused_before_the_job_starts(run_id):
    done = cli("run", "--run-id", run_id, "--", "echo", "ran")
    assert (done.returncode, done.stdout, "run ID" in done.stderr) == (2, "", True)


@pytest.mark.parametrize("number", range(8))
def test_a_kill_at_any_moment_loses_no_written_row(number, runs_folder):
    assert kill_one(number, runs_folder)[0] == 0


def test_a_step_of_the_clock_moves_no_row(runs_folder, tmp_path):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"), None) or missing(
        "the package libfaketime"
    )
    (offset := tmp_path / "offset").write_text("+0")
    settings = {"FAKETIME_TIMESTAMP_FILE": str(offset), "FAKETIME_NO_CACHE": "1", "DONT_FAKE_MONOTONIC": "1"}
    program = f"import time; input(); print(time.time(), flush=True); {WAITS}"
    with started(program, env=os.environ | settings | {"LD_PRELOAD": str(library)}) as job:
        more_rows(runs_folder)
        (draft := tmp_path / "draft").write_text("-10d")
        draft.replace(offset)  # It is read at every call, and must never be found empty.
        print(file=job.stdin, flush=True)
        assert float(job.stdout.readline()) < time.time() - 9 * 86400
        more_rows(runs_folder)
        assert finish(job) == []
    assert jobmem.load().job["time_s"].diff().dropna().between(0, 300).all()
