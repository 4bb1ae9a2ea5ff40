import os
import stat

import pytest

from tests.support import ROOT, jobmem

RULES = "prometheus/rules.yml"


def generate(*arguments, **options):
    result = jobmem("generate", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def contents(folder):
    return {
        str(path.relative_to(folder)): (path.read_text(), os.access(path, os.X_OK))
        for path in folder.rglob("*")
        if path.is_file()
    }


def test_the_committed_copy_is_fresh(tmp_path):
    generate(tmp_path / "new")
    assert contents(tmp_path / "new") == contents(ROOT / "deploy"), (
        "run: rm -r deploy; jobmem generate deploy"
    )


def test_services_can_read_the_files_whatever_the_umask(tmp_path):
    generate(tmp_path / "new", umask=0o077)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o644, 0o755}


def test_the_folders_own_settings_are_used_and_never_rewritten(tmp_path):
    generate(tmp_path)
    settings = b"\xef\xbb\xbfnear_limit_above: 77%\r\n"
    (tmp_path / "config.yml").write_bytes(settings)
    generate(tmp_path)
    assert "> 0.77" in (tmp_path / RULES).read_text()
    assert "Wrote 0 files" in generate(tmp_path, "--config", tmp_path / "config.yml")
    (tmp_path / "other.yml").write_text("horizon: 1h")
    assert "NOT UPDATED: config.yml" in generate(tmp_path, "--config", tmp_path / "other.yml")
    assert (tmp_path / "config.yml").read_bytes() == settings


def test_settings_given_once_are_not_undone_by_a_later_run(tmp_path):
    (tmp_path / "site.yml").write_text("near_limit_above: 77%")
    generate(tmp_path / "out", "--config", tmp_path / "site.yml")
    generate(tmp_path / "out")
    assert "> 0.77" in (tmp_path / "out" / RULES).read_text()


def test_edits_survive_and_changes_wait_beside_them(tmp_path):
    generate(tmp_path)
    (tmp_path / RULES).write_text("mine")
    assert f"Kept your edits to {RULES}" in generate(tmp_path)
    (tmp_path / "config.yml").write_text("near_limit_above: 77%")
    for _ in range(2):
        assert f"NOT UPDATED: {RULES}" in generate(tmp_path)
    assert "> 0.77" in (tmp_path / f"{RULES}.new").read_text()
    (tmp_path / f"{RULES}.new").unlink()
    assert "NOT UPDATED" not in generate(tmp_path)
    assert (tmp_path / RULES).read_text() == "mine"


def test_a_file_that_was_there_first_is_kept(tmp_path):
    (tmp_path / "compose.yml").write_text("mine")
    assert "NOT UPDATED: compose.yml" in generate(tmp_path)
    assert (tmp_path / "compose.yml").read_text() == "mine"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"horizon: soon", "line 1: horizon must be"),
        ("horizon: 1h".encode("utf-16"), "Save it as UTF-8"),
        (b"#" * 100_000, "too large"),
    ],
    ids=["missing", "invalid", "utf-16", "huge"],
)
def test_bad_settings_write_nothing(tmp_path, content, message):
    if content:
        (tmp_path / "site.yml").write_bytes(content)
    result = jobmem("generate", tmp_path / "out", "--config", tmp_path / "site.yml")
    assert result.returncode == 2 and message in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_folder_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").touch()
    result = jobmem("generate", tmp_path / "file" / "out")
    assert result.returncode == 2 and "cannot write" in result.stderr
