import re

from tests.support import ROOT


def test_every_link_into_the_guide_has_its_section():
    guide = (ROOT / "docs" / "diagnoses.md").read_text(encoding="utf-8")
    anchors = {
        title.lower().replace(",", "").replace(" ", "-") for title in re.findall("^## (.*)", guide, re.M)
    }
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("analysis/notebooks/*.ipynb")]
    links = {
        link
        for page in pages
        for link in re.findall(r"diagnoses\.md#([\w-]+)", page.read_text(encoding="utf-8"))
    }
    assert set() < links | set(re.findall(r"\]\(#([\w-]+)\)", guide)) <= anchors
