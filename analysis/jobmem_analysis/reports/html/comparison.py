"""A comparison as a page or a notebook cell, with the two runs' curves on one chart."""

from dataclasses import replace

from jobmem_analysis.model.columns import job_series, values
from jobmem_analysis.model.comparison import Comparison
from jobmem_analysis.model.diagnosis import COUNTED, Resource
from jobmem_analysis.reports.charts.layers import chart, line
from jobmem_analysis.reports.charts.model import BLUE, ORANGE, Chart
from jobmem_analysis.reports.html.diagnosis import render
from jobmem_analysis.reports.html.listings import task_listing
from jobmem_analysis.reports.text.comparison import NOUNS, held_curve, sides, statements, title
from jobmem_analysis.reports.wording.provenance import facts

# An outcome takes the colour of the verdict that is as good or as bad.
_TONES = {"reduced": "minor", "inconclusive": "unsure"}
_MOST_TASKS = 50


def as_html(comparison: Comparison, template: str = "comparison_page.html") -> str:
    others = [change.resource for change in comparison.changes if change.resource != "memory"]
    listings = [
        replace(listing, title=f"{label}: {listing.title.lower()}")
        for label, side in sides(comparison).items()
        if (listing := task_listing(side, _MOST_TASKS))
    ]
    return render(
        template,
        outcome=title(comparison),
        tone="calm" if comparison.passes else _TONES.get(comparison.outcome, "critical"),
        facts={label: facts(side) for label, side in sides(comparison).items()},
        statements=statements(comparison),
        charts=[_overlaid(comparison, "memory"), *(_overlaid(comparison, resource) for resource in others)],
        listings=listings,
    )


def _overlaid(comparison: Comparison, resource: Resource) -> Chart:
    layers = []
    for colour, (label, side) in zip((ORANGE, BLUE), sides(comparison).items(), strict=True):
        job = side.worst.track.job
        series = (
            held_curve(side) if resource == "memory" else (values(job, "time_s"), job_series(job, resource))
        )
        layers.append(line(label, colour, *series))
    name = NOUNS.get(resource, resource)
    end_seconds = max(side.tasks[0].task.seconds for side in sides(comparison).values())
    return chart(name[0].upper() + name[1:], layers, end_seconds, counted=resource in COUNTED)
