"""The HTML report and the notebook cells, in a real browser."""

import html
import json
import re
import subprocess

import pytest

from jobmem import diagnose, load
from jobmem_analysis.reports import guide
from jobmem_analysis.reports.charts.selection import charts_of
from jobmem_analysis.reports.html.diagnosis import as_html
from jobmem_analysis.reports.wording.statements import headline, statements
from tests.support import ROOT, need, scenes

pytestmark = pytest.mark.xdist_group("browser")

HOSTILE = "\"'></title></svg></style><script>document.title='taken'</script><img src=x.png>$\\frac$ =1+1"
NEIGHBOURS = (
    "<h1>Title</h1><p>Text</p><table><tr><td class='leak badge quiet'>1</td></tr></table><dl><dt>a</dt></dl>"
)
SURVEY = """<script>
onload = () => {
  const found = [...document.querySelectorAll("iframe")]
  .map(({contentWindow: view, contentDocument: page}) => ({
    title: page.title,
    text: page.body.innerText,
    fetched: view.performance.getEntriesByType("resource").map(entry => entry.name),
    active: page.querySelectorAll("script, img, iframe, [href^=http], [src]").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    drawn: [...page.querySelectorAll("figure")].map(figure => [
      figure.querySelector("h2").innerText,
      Math.max(0, ...[...figure.querySelectorAll("path")].map(path => path.getBoundingClientRect().width))
        / figure.querySelector("svg").getBoundingClientRect().width,
    ]),
    outside: [...page.querySelectorAll("#outside *")].map(element => {
      const style = view.getComputedStyle(element);
      return [...style].map(name => style.getPropertyValue(name)).join();
    }),
  }));
  document.body.textContent = JSON.stringify(found);
};
</script>"""


@pytest.fixture(scope="module")
def diagnoses():
    runs = {name: scene() for name, scene in scenes.SCENES.items()}
    return {name: diagnose(run) for name, run in (runs | {"hostile": scenes.named(HOSTILE)}).items()}


@pytest.fixture(scope="module")
def seen(diagnoses, tmp_path_factory):
    """What Chromium makes of each page at a phone's width. The page's own policy is not relied on."""
    pages = {name: re.sub("<meta http-equiv.*", "", as_html(one)) for name, one in diagnoses.items()}
    pages["bare"] = f"<div id=outside>{NEIGHBOURS}</div>"
    pages["cells"] = (
        pages["bare"] + diagnoses["hostile"]._repr_html_() + diagnoses["hostile"].run._repr_html_()
    )
    folder = tmp_path_factory.mktemp("browser")
    frames = "".join(
        f'<iframe width=380 height=9000 srcdoc="{html.escape(page)}"></iframe>' for page in pages.values()
    )
    (folder / "all.html").write_text(f"<meta charset=utf-8>{SURVEY}{frames}", encoding="utf-8")
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [need("chromium", "chromium"), *options, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    dom = subprocess.run(
        [*command, folder / "all.html"], capture_output=True, encoding="utf-8", check=True
    ).stdout
    return dict(zip(pages, json.loads(html.unescape(re.search("<body>(.*)</body>", dom)[1])), strict=True))


@pytest.mark.parametrize("name", [*scenes.SCENES, "hostile"])
def test_a_page_is_inert_fits_a_phone_and_says_what_the_text_says(seen, diagnoses, name):
    page = seen[name]
    assert (page["fetched"], page["active"], page["overflow"]) == ([], 0, 0)
    assert page["text"].startswith(headline(diagnoses[name]).partition(". ")[0].upper())
    for label, lines in statements(diagnoses[name]):
        if label not in ("Phases", "Guide", "Job"):  # The page gives these in full.
            assert all(" ".join(line.replace("`", "").split()) in page["text"] for line in lines)
    assert not re.search(r"\b(nan|None|inf)\b", page["text"])


@pytest.mark.parametrize(
    ("name", "titles"),
    [
        ("leak", ["Held memory", "Processes by role", "Page cache"]),
        ("ranks", ["Held memory", "Processes by rank"]),
        ("nodes", ["Held memory", "Processes by role", "Page cache", "Nodes"]),
        ("array", ["Held memory", "Processes by role", "Page cache", "Tasks"]),
        ("gpu", ["GPU memory", "Each GPU", "Held memory", "Processes by role", "Page cache", "Open files"]),
        ("log", ["Held memory"]),
    ],
)
def test_charts_are_drawn(seen, name, titles):
    assert [title for title, width in seen[name]["drawn"] if width > 0.5] == titles


def test_a_leak_shows_its_fit_forecast_limit_and_marks(seen):
    for words in ("Fitted growth", "If this continues", "Limit 16 GiB", "epoch 11", "4 workers (python)"):
        assert words in seen["leak"]["text"]
    assert "If this continues" not in seen["healthy"]["text"]


def test_the_cause_and_the_advice_come_first_and_the_guide_travels_with_them(seen, diagnoses):
    text, anchor = seen["leak"]["text"], diagnoses["leak"].worst.advice[0].guide
    heading = guide.sections()[anchor].partition("\n")[0].removeprefix("## ")
    places = [text.index(words) for words in ("The cause", "What to do", "Held memory", "From the guide")]
    assert places == sorted(places)
    assert heading in text[places[-1] :]
    assert "From the guide" not in seen["healthy"]["text"]


def test_a_page_says_what_ran_and_shows_its_stacks_phases_and_holder(seen):
    text = " ".join(seen["inspected"]["text"].split())
    for words in ("Script evaluate.py", "Started 2027-01-1", "Host n17", "Python 3.12.4", "torch 2.13.0"):
        assert words in text
    assert "main evaluate.py:9 evaluate evaluate.py:31 linear torch/nn.py:4" in text
    assert re.search(
        r"train\(\) [\d.]+ GiB \+[\d.]+ GiB 20 min 1 evaluate\(\) 11 GiB \+[\d.]+ GiB 40 min", text
    )
    assert [title for title, _ in seen["inspected"]["drawn"]][:2] == ["Held memory", "Holder"]


def test_ranks_are_kept_apart_and_the_one_that_grows_is_named(diagnoses):
    layers = charts_of(diagnoses["ranks"])[1].layers
    assert len(layers) == 8
    assert "rank 5 (python)" in [layer.label for layer in layers]


@pytest.mark.parametrize("name", ["leak", "array", "gpu"])
def test_all_charts_share_one_time_axis(diagnoses, name):
    assert len({chart.end_seconds for chart in charts_of(diagnoses[name])}) == 1


@pytest.mark.parametrize("name", ["hostile", "cells"])
def test_users_text_stays_text(seen, name):
    assert HOSTILE in seen[name]["text"]
    assert seen[name]["active"] == 0
    assert seen[name]["title"] != "taken"


def test_a_cell_does_not_restyle_its_notebook(seen):
    assert seen["cells"]["outside"] == seen["bare"]["outside"] != []


def test_unprintable_text_is_spelled_out():
    page = as_html(diagnose(scenes.named("a\udc80\x1b\u202e" + "x" * 1_000_000)))
    assert r"a\udc80\x1b\u202e" in page
    assert len(page.encode()) < 300_000


def test_a_week_is_small_and_keeps_its_spike():
    diagnosis = diagnose(scenes.week(step=240))
    assert len(as_html(diagnosis).encode()) < 2_000_000
    assert (
        max(layer.peak for layer in charts_of(diagnosis)[0].layers if layer.base is not None)
        == scenes.SPIKE_BYTES
    )


def test_a_large_array_is_cut_to_its_worst_tasks():
    page = as_html(diagnose(scenes.array(250)))
    assert "The worst 200 of 250." in page
    assert len(page.encode()) < 2_000_000


def test_a_real_kill_is_drawn_where_it_happened():
    run = load(ROOT / "analysis" / "notebooks" / "recordings" / "overnight")
    kill = next(layer for layer in charts_of(diagnose(run))[0].layers if layer.label == "Killed for memory")
    assert kill.seconds[0] == pytest.approx(run.job["time_s"][run.job["held_bytes"].idxmax()], abs=2)
