import os

import pytest

from tests.support import JOBMEM, jobmem


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Makes each text a script called sbatch, in that order on the PATH."""

    def make(*texts):
        folders = [tmp_path / str(number) for number in range(len(texts))]
        for folder, text in zip(folders, texts, strict=True):
            folder.mkdir()
            (folder / "sbatch").write_text(f"#!/bin/sh\n{text}\n")
            (folder / "sbatch").chmod(0o755)
        monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
        return folders

    return make


@pytest.mark.parametrize("shim", [f'exec {JOBMEM} sbatch "$@"', f'JOBMEM={JOBMEM}; "$JOBMEM" sbatch "$@"'])
def test_a_shim_is_passed_over_but_no_other_wrapper(programs, shim):
    programs(shim, "echo the site wrapper", "echo the last")
    assert jobmem("sbatch", "--wrap=true", timeout=60).stdout == "the site wrapper\n"


def test_a_shim_that_hides_its_way_back_is_named_and_can_be_overruled(programs, monkeypatch):
    _, real = programs('exec "$TOOL" sbatch "$@"', "echo real")
    monkeypatch.setenv("TOOL", JOBMEM)
    result = jobmem("sbatch", "--wrap=true", timeout=60)
    assert result.returncode == 2 and "Set JOBMEM_SBATCH" in result.stderr
    monkeypatch.setenv("JOBMEM_SBATCH", str(real / "sbatch"))
    assert jobmem("sbatch", "--wrap=true", timeout=60).stdout == "real\n"
