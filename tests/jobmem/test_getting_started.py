"""The walk of docs/getting-started.md: the kill names the line, and the page's own fix is found to work."""

import re
import subprocess
import sys

from tests.support import JOBMEM, ROOT, jobmem

PAGE = (ROOT / "docs" / "getting-started.md").read_text(encoding="utf-8")
SCRIPT = ROOT / "examples" / "getting-started" / "score.py"


def fixed_source():
    diff = re.search(r"```diff\n(.*?)```", PAGE, re.S)[1].splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in diff if line[0] != sign) for sign in "+-")
    assert old in SCRIPT.read_text()
    return SCRIPT.read_text().replace(old, new)


def test_from_the_kill_to_the_checked_fix(limited, tmp_path):
    (tmp_path / "score.py").write_text(fixed_source())
    commands = (
        [*limited, JOBMEM, "run", "--run-id", "before", "--", sys.executable, SCRIPT],
        [JOBMEM, "run", "--run-id", "after", "--", sys.executable, tmp_path / "score.py"],
    )
    jobs = [subprocess.Popen(command, stdout=-1, stderr=-1, text=True) for command in commands]
    (_, log), (printed, _) = (job.communicate() for job in jobs)
    for words in (
        "jobmem: LEAK.",
        "predictions, a list of ndarrays",
        "appended at score.py:24",
        "in evaluate()",
    ):
        assert words in log
        assert words in PAGE
    assert printed.startswith("Labelled pixels: ")
    compared = jobmem("compare", "before", "after", "--check")
    assert (compared.returncode, compared.stdout.startswith("jobmem: FIXED")) == (0, True), compared.stdout
    assert [line.split()[2] for line in jobmem("list").stdout.splitlines()[1:]] == ["score.py"] * 2
