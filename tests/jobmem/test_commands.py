"""`report`, `list` and `clean`, as a user calls them."""

import json
import os
import pty
import re
import shutil
import stat
import subprocess
import time
from pathlib import Path

import pytest

from jobmem import JobmemError, load
from jobmem.cli import COMMANDS
from tests.support import JOBMEM, ROOT, jobmem
from tests.support.recordings import record


def leaking(t):
    return [300, 100 + t]


def test_report_finds_a_run_by_every_name(runs_folder):
    path = record(leaking, 100, "sweep", job_id="124", array_job_id="123", array_index=4)
    for target in ([], ["sweep"], ["123"], ["123_4"], ["124"], [path], [runs_folder / "sweep"]):
        assert json.loads(jobmem("report", "--json", *target).stdout)["job_id"] == "123_4"


def test_an_inspection_stands_for_its_recording(tmp_path):
    samples = ROOT / "tests/analysis/readers/recording/samples"
    shown = [jobmem("report", samples / f"format-2.{suffix}").stdout for suffix in ("inspection", "jsonl")]
    assert shown[0] == shown[1] and "chain.outputs" in shown[0]
    alone = jobmem("report", shutil.copy(samples / "format-2.inspection", tmp_path))
    assert (alone.returncode, "format-2.jsonl" in alone.stderr) == (2, True)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("train.py", "is a script"),
        ("report.html", "in a browser"),
        ("slurm-123_4.out", "jobmem report 123_4"),
    ],
)
def test_a_file_that_is_named_by_mistake_gets_advice_that_fits_it(name, advice, tmp_path):
    (tmp_path / name).write_text("epochs = 3\n")
    with pytest.raises(JobmemError, match=advice):
        load(tmp_path / name)


def test_check_fails_only_on_a_leak():
    record(leaking, 100, "bad")
    record(lambda t: [300], 100, "good")
    statuses = [
        jobmem("report", *words).returncode for words in (["bad"], ["bad", "--check"], ["good", "--check"])
    ]
    assert statuses == [0, 1, 0]


def test_a_closed_pipe_is_no_error_to_print():
    record(leaking, 10, "short")
    reader, writer = os.pipe()
    os.close(reader)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    done = subprocess.run([JOBMEM, "report", "--csv"], stdout=writer, stderr=subprocess.PIPE, env=environment)
    os.close(writer)
    assert done.stderr == b""


def test_report_on_a_plain_csv(tmp_path):
    (tmp_path / "m.csv").write_text(
        "time_s,memory_bytes\n" + "".join(f"{t},{t << 20}\n" for t in range(100, 200))
    )
    (finding,) = json.loads(jobmem("report", tmp_path / "m.csv", "--json").stdout)["findings"]
    assert (finding["resource"], finding["rate_per_second"]) == ("memory", pytest.approx(1 << 20))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["report", "brisk-oter-41"], "Did you mean brisk-otter-41?"),
        (["report", "999"], "no file, run or job"),
        (["report", "/"], "holds no recordings"),
        (["report", "--unit", "MiB"], "--unit is for"),
        (["report", "--since", "1h"], "--since is for Prometheus; a recording is read whole"),
        (["report", "--html", "/nowhere/r.html"], "Cannot write"),
        (["report", "--query", "up"], "needs a server"),
        (["clean"], "Say which runs"),
        (["clean", "--older-than", "soon"], "such as"),
        (["clean", "brisk-otter-41", ".."], "nothing was deleted"),
        (["run", "--interval", "nan", "true"], "interval"),
    ],
)
def test_bad_input_is_named(words, message, monkeypatch):
    monkeypatch.delenv("JOBMEM_PROMETHEUS", raising=False)
    path = record(leaking, 5, "brisk-otter-41")
    done = jobmem(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert os.path.exists(path)


def test_no_source_ignores_an_option(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBMEM_PROMETHEUS", "never-asked")
    record(leaking, 20, "recorded")
    run, log = load("recorded"), tmp_path / "m.csv"
    frame = run.job[["time_s", "held_bytes"]]
    frame.to_csv(log, index=False)
    unusable = [(target, "since") for target in ("recorded", log, frame, run)]
    for target, option in [*unusable, (frame, "query"), (run, "prometheus"), (run, "unit")]:
        with pytest.raises(JobmemError, match=f"--{option} is for"):
            load(target, **{option: "1h"})


def test_an_empty_store_says_how_to_start():
    assert "jobmem run --" in jobmem("list").stdout
    assert "jobmem run --" in jobmem("report").stderr


def test_html_is_private_and_replaces_no_data(tmp_path):
    record(leaking, 100)
    assert jobmem("report", "--html", tmp_path / "r.html").returncode == 0
    assert stat.S_IMODE((tmp_path / "r.html").stat().st_mode) == 0o600
    (tmp_path / "log.csv").write_text("precious")
    assert jobmem("report", "--html", tmp_path / "log.csv").returncode == 2
    assert (tmp_path / "log.csv").read_text() == "precious"


def age(path, days):
    then = time.time() - days * 86400
    for each in (path, os.path.dirname(path)):
        os.utime(each, (then, then))


def test_list_shows_the_newest_first():
    for number in range(23):
        age(record(leaking, 1, f"run-{number}", name="\x1b[2J"), number)
    _, *lines = jobmem("list").stdout.splitlines()
    assert [line.split()[0] for line in lines[:20]] == [f"run-{number}" for number in range(20)]
    assert lines[20].startswith("and 3 older")
    assert all(map(str.isprintable, lines))
    assert len(json.loads(jobmem("list", "--all", "--json").stdout)) == 23


def test_list_adds_up_the_ranks_of_a_node_as_the_report_does():
    for rank, node in enumerate(("n1", "n1", "n2")):
        record(leaking, 20, "ranks", job_id="7", rank=rank, node=node, launch="step")
    (listed,) = json.loads(jobmem("list", "--json").stdout)
    reported = json.loads(jobmem("report", "--json").stdout)
    assert listed["peak_held_bytes"] == pytest.approx(reported["peak_held_bytes"], rel=0.01)


def test_clean_deletes_old_runs_and_nothing_else(runs_folder):
    old, mixed, new = (record(leaking, 1, name) for name in ("old", "mixed", "new"))
    (runs_folder / "theirs").mkdir()
    theirs = [runs_folder / name for name in ("mixed/notes.txt", "theirs/data.jsonl", "theirs/report.html")]
    theirs += [Path(f"{mixed}.bak"), Path(mixed).with_suffix(".csv")]
    for path in theirs:
        path.write_text('{"mine": 1}')
    for path in (old, mixed, *theirs):
        age(path, 40)
    assert "Would delete 2 runs" in jobmem("clean", "--older-than", "30d", "--dry-run").stdout
    assert os.path.exists(old)
    assert "Deleted 2 runs" in jobmem("clean", "--older-than", "30d").stdout
    assert {str(path) for path in runs_folder.glob("*/*")} == {new, *map(str, theirs)}
    assert not (runs_folder / "old").exists()


def test_clean_keeps_a_silent_run_of_another_node_for_a_week():
    path = Path(record(leaking, 1, "far"))
    path.write_text("".join(path.read_text().replace('"boot":"', '"boot":"other').splitlines(True)[:-1]))
    for days, kept in ((1, True), (8, False)):
        age(path, days)
        jobmem("clean", "far")
        assert path.exists() == kept


@pytest.mark.parametrize("words", [["list"], ["report"], ["clean", "--older-than", "1d"]])
def test_a_store_that_is_a_file(words, runs_folder):
    runs_folder.touch()
    done = jobmem(*words)
    assert (done.returncode, "Check JOBMEM_DIR" in done.stderr) == (2, True)


def test_help_lists_every_command_with_a_whole_sentence():
    shown = jobmem("--help").stdout
    assert all(re.search(rf"\n  {name} .*\w\.\n", shown) for name in COMMANDS), shown


def test_a_reports_guide_command_prints_its_section():
    record(lambda t: [300, 100 + 20 * t], 100)  # A finished job that grew little gets no advice.
    (section,) = re.findall(r"jobmem guide (\S+)", jobmem("report").stdout)
    shown = jobmem("guide", section).stdout
    assert (shown.startswith("## Persistent workers"), shown.count("## ")) == (True, 1)
    assert section in jobmem("guide", "nonsense").stderr


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_and_blocks_and_a_log_gets_neither(no_color):
    record(leaking, 100)
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "LC_ALL": "C.UTF-8", "NO_COLOR": no_color}
    subprocess.run([JOBMEM, "report"], stdout=theirs, env=environment, check=True)
    shown = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert "█" in shown
    assert ("\x1b[1;33mGROWING." in shown) == (not no_color)
    logged = jobmem("report", env=environment).stdout
    assert logged.isascii()
    assert "\x1b" not in logged
