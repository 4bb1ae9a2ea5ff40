"""Thinning, the one-line curve, and the matplotlib figure."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jobmem
from jobmem_analysis.reports.charts.selection import charts_of
from jobmem_analysis.reports.text.sparkline import curve
from jobmem_analysis.reports.thinning import thin
from jobmem_exporter.base.units import GIB
from tests.support import scenes


@given(st.lists(st.tuples(st.floats(0, 1e4), st.floats(0, 1e12)), min_size=1, max_size=300))
def test_thinning_keeps_the_extremes_and_the_ends(points):
    steps, values = np.array(points).T
    seconds = np.cumsum(steps)
    times, (kept,) = thin(seconds, [values], 10)
    assert (np.nanmin(kept), np.nanmax(kept), kept[0], kept[-1]) == (
        values.min(),
        values.max(),
        values[0],
        values[-1],
    )
    assert len(times) <= 5 * 11 + 2
    assert (np.diff(times) >= 0).all()


def test_a_pause_is_a_gap_but_a_slower_pace_is_not():
    paused = np.r_[0:100, 200:300].astype(float)
    slowed = np.r_[0:100, 100:3000:60].astype(float)
    assert np.isnan(thin(paused, [paused], 50)[1][0]).sum() == 1
    assert not np.isnan(thin(slowed, [slowed], 400)[1][0]).any()
    assert curve(paused, np.ones(200), width=9) == "███   ███"
    assert " " not in curve(slowed, slowed, width=200)


def test_the_curve_keeps_a_single_spike():
    values = np.ones(100_000)
    values[60_000] = 100
    assert curve(np.arange(100_000), values, width=8, ascii_only=True) == "____#___"


def test_curves_can_share_their_scales():
    assert curve([0, 1, 2, 3], [0, 1, 2, 3], width=8, top=8, span=8) == "▁▂▃▄"


@pytest.mark.parametrize(("values", "expected"), [([], ""), ([np.nan], ""), ([0], "▁"), ([5, np.nan], "█")])
def test_curves_of_next_to_nothing(values, expected):
    assert curve(range(len(values)), values) == expected


def test_the_figure_is_in_seconds_and_bytes():
    axes = jobmem.plot(scenes.leak()).axes
    assert [one.get_title("left") for one in axes] == ["Held memory", "Processes by role", "Page cache"]
    fit, limit = axes[0].lines[:2]
    assert np.diff(fit.get_ydata()) / np.diff(fit.get_xdata()) == pytest.approx(2 * 2**20, rel=0.1)
    assert list(limit.get_ydata()) == [16 * GIB] * 2


TIMES = np.arange(0.0, 3600, 5)


@pytest.mark.parametrize(
    "mib",
    [
        500 + TIMES,
        500 + 2 * np.maximum(0, TIMES - 2400),
        500 + TIMES**2 / 3600,
        500 + TIMES + 900 * (TIMES % 300 < 20),
        500 + TIMES + 2000 * (TIMES > 600),
        500 + np.minimum(TIMES, 1800),
    ],
    ids=["steady", "late", "accelerating", "spikes", "after-a-step", "levelled-off"],
)
def test_the_fitted_line_lies_on_the_data(mib):
    diagnosis = jobmem.diagnose(jobmem.load(pd.DataFrame({"time_s": TIMES, "memory_mib": mib})))
    fit = next(layer for layer in charts_of(diagnosis)[0].layers if layer.label == "Fitted growth")
    within = (fit.seconds[0] <= TIMES) & (fit.seconds[1] >= TIMES)
    misses = abs(np.interp(TIMES, fit.seconds, fit.values) / 2**20 - mib)[within]
    assert np.percentile(misses, 90) < 0.08 * np.ptp(mib)
    assert within.mean() > 0.25


@pytest.mark.parametrize(
    "run",
    [scenes.named("_$\\nosuch{$\udc80"), scenes.one_sample(), scenes.no_samples()],
    ids=["named", "one", "none"],
)
def test_any_run_can_be_drawn(run):
    assert jobmem.plot(jobmem.diagnose(run))._repr_png_().startswith(b"\x89PNG")


def test_plot_says_what_it_takes():
    with pytest.raises(jobmem.JobmemError, match=r"jobmem\.load"):
        jobmem.plot("brisk-otter-41")


def test_html_needs_no_matplotlib_and_a_figure_no_pyplot():
    script = (
        "import sys, jobmem_analysis.reports.html.diagnosis; assert 'matplotlib' not in sys.modules;"
        "import jobmem_analysis.reports.plot; assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
