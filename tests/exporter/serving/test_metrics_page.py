"""`python -m tests.exporter.serving.test_metrics_page` brings the table in docs/metrics.md up to date."""

import re

from jobmem_exporter.base.catalogue import METRICS
from tests.support import ROOT

PAGE = ROOT / "docs" / "metrics.md"
HEADING = "| Metric | Labels | Meaning |\n|---|---|---|\n"


def current_page():
    rows = "".join(
        f"| `{metric.name}` | {', '.join(f'`{name}`' for name in metric.labels)} | {metric.help} |\n"
        for metric in METRICS
    )
    page, tables = re.subn(re.escape(HEADING) + r"(\|.*\n)*", lambda _: HEADING + rows, PAGE.read_text())
    assert tables == 1
    return page


def test_the_table_is_the_catalogue():
    assert PAGE.read_text() == current_page(), __doc__


if __name__ == "__main__":
    PAGE.write_text(current_page())
