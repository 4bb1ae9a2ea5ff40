"""The HTML report: one file with no scripts, that needs nothing else to open."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from jobmem_analysis.model.diagnosis import Diagnosis
from jobmem_analysis.reports.charts import svg
from jobmem_analysis.reports.charts.model import shorten
from jobmem_analysis.reports.charts.parts import task_name
from jobmem_analysis.reports.charts.selection import charts_of
from jobmem_analysis.reports.html.listings import growth_of, listings_of
from jobmem_analysis.reports.wording.statements import explain_offer, headline, statements
from jobmem_exporter.base.text import printable
from jobmem_exporter.base.units import duration, size

# No sentence of ours is this long, so a longer line is someone's runaway name or mark.
_MOST_LETTERS = 1000


def as_html(diagnosis: Diagnosis) -> str:
    return render("page.html", listings=listings_of(diagnosis), **summary_of(diagnosis))


def summary_of(diagnosis: Diagnosis) -> dict[str, Any]:
    """What `summary.html` shows."""
    task, worst = diagnosis.tasks[0].task, diagnosis.worst
    leaking = sum(one.verdict == "leak" for one in diagnosis.tasks)
    figures = {
        "Watched": duration(task.seconds),
        "Peak held": worst.peak_held_bytes and size(worst.peak_held_bytes),
        "Limit": worst.limit_bytes and size(worst.limit_bytes),
        "Growth": growth_of(worst),
        "Leaking tasks": len(diagnosis.tasks) > 1 and f"{leaking:,} of {len(diagnosis.tasks):,}",
    }
    subject = [task_name(task, 1)] * (len(diagnosis.tasks) > 1)
    subject += [f"node {worst.track.node}"] * (len(diagnosis.tasks[0].nodes) > 1)
    return {
        "name": diagnosis.run.run_id or diagnosis.run.title or "",
        "verdict": diagnosis.verdict,
        "headline": headline(diagnosis).partition(". ")[2],  # The badge has said the verdict.
        "figures": {label: value for label, value in figures.items() if value},
        "statements": [*statements(diagnosis), *filter(None, [explain_offer(diagnosis)])],
        "subject": ", ".join(subject),
        "charts": charts_of(diagnosis),
    }


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("jobmem_analysis.reports.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=_shown,
    )
    environment.globals["svg"] = svg
    return environment


def _shown(value: object) -> object:
    """Escaping leaves control characters, text-direction overrides and lone surrogates as they are."""
    return shorten(printable(value[: _MOST_LETTERS + 1]), _MOST_LETTERS) if type(value) is str else value
