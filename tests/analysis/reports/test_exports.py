"""`report --csv` and `report --markdown`."""

import csv
import io

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import jobmem
from jobmem_analysis.reports.text.markdown import as_markdown
from jobmem_analysis.reports.text.series import write_series
from tests import support
from tests.support import ROOT, scenes

OVERNIGHT = ROOT / "analysis" / "notebooks" / "recordings" / "overnight"


def as_csv(run):
    write_series(jobmem.diagnose(run), stream := io.StringIO())
    return stream.getvalue()


def test_the_csv_is_the_run_s_series_with_its_phases():
    printed = support.jobmem("report", OVERNIGHT, "--csv", check=True).stdout
    table, job = pd.read_csv(io.StringIO(printed)), jobmem.load(OVERNIGHT).job
    assert list(table.columns) == [*job.columns, "phase"]
    assert table["held_bytes"].dtype == "int64"
    assert table["held_bytes"].tolist() == job["held_bytes"].tolist()
    assert table["gpu_bytes"].isna().all()
    assert "epoch 3" in set(table["phase"])


def test_the_csv_reads_back_to_the_same_verdict(tmp_path):
    (tmp_path / "series.csv").write_text(as_csv(scenes.leak()))
    assert jobmem.diagnose(jobmem.load(tmp_path / "series.csv")).verdict == "leak"


def test_the_csv_keeps_tasks_and_nodes_apart():
    table = pd.read_csv(io.StringIO(as_csv(scenes.nodes())))
    assert table.groupby("node").size().to_dict() == {f"n{at}": 601 for at in range(9)}


def test_no_name_becomes_a_formula():
    row = list(csv.DictReader(io.StringIO(as_csv(scenes.named('=HYPERLINK("x");\n1')))))[9]
    assert row["job_id"] == row["phase"].partition(" > ")[0] == '\'=HYPERLINK("x");\\n1'


@pytest.mark.parametrize("scene", [scenes.one_sample, scenes.no_samples, scenes.log])
def test_next_to_nothing_still_exports(scene):
    assert as_csv(scene()).startswith('"time_s"')
    assert as_markdown(jobmem.diagnose(scene())).startswith("### Memory report: ")


def test_markdown_has_the_report_and_the_job():
    printed = support.jobmem("report", OVERNIGHT, "--markdown", check=True).stdout
    assert printed.startswith("### Memory report: LEAK\n\n```text\njobmem: LEAK. ")
    assert all(f"| {heading} | `" in printed for heading in ("Script", "Started", "Host", "Measured by"))


def test_markdown_has_the_phases_the_stacks_and_the_libraries():
    text = as_markdown(jobmem.diagnose(scenes.inspected()))
    for words in (
        "| `evaluate()` | `11 GiB` |",
        "evaluate.py:31  evaluate\n",
        "| `Python 3.12.4` |",
        "torch 2.13.0`",
    ):
        assert words in text


def test_users_text_is_only_ever_code_in_markdown():
    name = "@someone | ``` <img src=x> [a](b) #1 `\n```"
    tokens = MarkdownIt("commonmark").enable("table").parse(as_markdown(jobmem.diagnose(scenes.named(name))))
    pieces = [piece for token in tokens for piece in token.children or [token]]
    assert {piece.type for piece in pieces if "someone" in piece.content} == {"fence", "code_inline"}
    assert name.replace("\n", "\\n") in [piece.content for piece in pieces]


def test_only_one_format_at_a_time():
    refused = support.jobmem("report", OVERNIGHT, "--csv", "--json")
    assert (refused.returncode, "only one of" in refused.stderr) == (2, True)
