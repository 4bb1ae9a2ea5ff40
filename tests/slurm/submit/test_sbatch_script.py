import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from jobmem_slurm.submit.sbatch_script import quote, wrap_command, wrap_script

# Passes the check, then shows the script that it was given.
SHOW_SCRIPT = ["sh", "-c", '[ "$1" = --check ] || cat "$2"', "supervisor"]
SCRIPT = b"""#!/usr/bin/env bash
#SBATCH --job-name="a b" # why
#PBS -N other

  # indented
#SBATCH hetjob
echo "$0 line $LINENO" "$@"; greet
#SBATCH --late
exit 3"""


def run_as_slurm_would(folder, text, *arguments, **options):
    script = Path(folder) / "slurm_script"
    script.write_bytes(text)
    script.chmod(0o500)
    return subprocess.run([script, *arguments], capture_output=True, **options)


def test_the_text():
    lines = wrap_script(SCRIPT, ["/venv/bin/python", "launch.py"]).split(b"\n", 8)
    assert lines[:7] == [
        b"#!/bin/bash -p",
        b'#SBATCH --job-name="a b" # why',
        *[b""] * 3,
        b"#SBATCH hetjob",
        b"",
    ]
    assert b'exec /venv/bin/python launch.py -- "$jobmem_script" "$@"' in lines[7]
    assert lines[8] == SCRIPT


@pytest.mark.parametrize("supervisor", [["/no/such/python"], ["false"], ["/etc/passwd"]])
def test_the_script_runs_as_ever_if_the_supervisor_cannot_start(tmp_path, supervisor):
    (tmp_path / "rc").write_text("echo rc")
    environment = {"PATH": "/usr/bin", "BASH_FUNC_greet%%": "() { echo hi; }", "BASH_ENV": f"{tmp_path}/rc"}
    result = run_as_slurm_would(tmp_path, wrap_script(SCRIPT, supervisor), "a b", "", env=environment)
    assert result.stdout.decode() == f"rc\n{tmp_path}/slurm_script line 7 a b \nhi\n"
    assert result.stderr == b"jobmem: cannot start on this node, so the job runs unrecorded.\n"
    assert result.returncode == 3


PIECES = st.sampled_from([b"\n", b"\f", b"#SBATCH ", b"#", b"\\", b"'", b"$(echo x)", b"\x81", b"%s", b" "])
TEXT = st.lists(PIECES | st.binary(max_size=8)).map(lambda parts: b"".join(parts).replace(b"\0", b""))


@given(TEXT)
@example(wrap_script(SCRIPT, SHOW_SCRIPT)[2:])
def test_any_script_reaches_the_node_byte_for_byte(text):
    with tempfile.TemporaryDirectory() as folder:
        result = run_as_slurm_would(folder, wrap_script(b"#!" + text, SHOW_SCRIPT))
    assert (result.stdout, result.stderr) == (b"#!" + text, b"")


@given(TEXT)
def test_any_wrapped_command_becomes_the_script_that_sbatch_would_make(command):
    def as_sbatch_does(text):
        return b"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n" + text + b"\n"

    with tempfile.TemporaryDirectory() as folder:
        result = run_as_slurm_would(folder, as_sbatch_does(wrap_command(command, SHOW_SCRIPT)))
    assert (result.stdout, result.stderr) == (as_sbatch_does(command), b"")


@pytest.mark.parametrize("word", ["", "a b", "it's", "$(id) `id`", "a\nb\\n\\c\n.", "%s -n"])
def test_a_quoted_word_stays_text_on_one_line(word):
    assert "\n" not in quote(word)
    assert subprocess.check_output(["sh", "-c", f"printf %s {quote(word)}"], text=True) == word
