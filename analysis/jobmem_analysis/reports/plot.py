"""The report's charts as a matplotlib figure."""

import io
from typing import Any

from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jobmem_analysis.model.diagnosis import Diagnosis
from jobmem_analysis.reports.charts.layers import FIT_COLOUR
from jobmem_analysis.reports.charts.model import GREY, Chart, shorten
from jobmem_analysis.reports.charts.selection import charts_of
from jobmem_exporter.base.text import printable

# What users wrote is text, whatever dollar signs it has and whatever their matplotlibrc says.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


class _Figure(Figure):
    """Shows in a notebook although pyplot, which would keep it alive for ever, has never seen it."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def figure_of(diagnosis: Diagnosis) -> Figure:
    charts = charts_of(diagnosis)
    heights = [3.4] + [2.0] * (len(charts) - 1)
    figure = _Figure(figsize=(10, sum(heights) + 0.4), layout="constrained")
    name = shorten(printable(diagnosis.run.run_id or diagnosis.run.title or "run"), 80)
    figure.suptitle(f"{name}: {diagnosis.verdict}", fontweight="bold", **_PLAIN)
    for axes, chart in zip(
        figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0], charts, strict=False
    ):
        _draw(axes, chart)
    return figure


def _draw(axes: Axes, chart: Chart) -> None:
    legend, ink = [], rcParams["text.color"]
    for layer in chart.layers:
        colour = ink if layer.colour == FIT_COLOUR else layer.colour
        if layer.base is None:
            dashes = "--" if layer.style == "dashed" else "-"
            drawn: Artist = axes.plot(
                layer.seconds, layer.values, color=colour, linestyle=dashes, linewidth=1.4
            )[0]
        else:
            opacity = 0.75 if layer.style == "area" else 0.25
            drawn = axes.fill_between(
                layer.seconds, layer.base, layer.values, color=colour, alpha=opacity, linewidth=0.6
            )
        if layer.label:
            legend.append((drawn, printable(layer.label)))
    breaks = [
        axes.axvline(at, ymax=chart.break_height, color=ink, linestyle=":", linewidth=1)
        for at in chart.breaks_seconds
    ]
    legend += [(drawn, "Change point") for drawn in breaks[:1]]
    along_top = axes.get_xaxis_transform()
    axes.vlines([mark.time_s for mark in chart.marks], 0.975, 1, transform=along_top, color=GREY, linewidth=1)
    for mark in chart.labelled_marks():
        axes.text(
            mark.time_s, 0.97, printable(mark.text), transform=along_top, va="top", fontsize=8, **_PLAIN
        )
    axes.set_xticks(*zip(*chart.time_ticks(), strict=True))
    axes.set_yticks(*zip(*chart.value_ticks(), strict=True))
    axes.set(xlim=(0, chart.end_seconds), ylim=(0, chart.top), axisbelow=True)
    axes.set_title(chart.title, loc="left", fontsize=11)
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    if legend:
        box = axes.legend(
            *zip(*legend, strict=True), loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9
        )
        for text in box.get_texts():
            text.update(_PLAIN)
