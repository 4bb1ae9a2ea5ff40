"""The longest stretch at the end of a curve over which it keeps growing."""

import math
from dataclasses import dataclass

import numpy as np

from jobmem_analysis.changepoints.fit import median
from jobmem_analysis.changepoints.slope import Slope, slope
from jobmem_analysis.model.columns import Floats
from jobmem_analysis.model.growth import Shape
from jobmem_analysis.verdict.gains import RESTING, Gains, kept_gains, lasting_gains
from jobmem_analysis.verdict.scale import Scale
from jobmem_analysis.verdict.series import Curve

# The stretches tried, as shares of the run. A shorter rise at the end is the job's last phase.
WINDOWS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.42, 0.35, 0.25, 0.17, 0.11)
LEAST_SHARE = 0.09
# Loading one file or one library makes a ramp of a few seconds.
LEAST_SECONDS = 6.0
# Five points in rising order come by chance once in 120 times.
LEAST_POINTS = 5
# A last rest is only a pause if it is no more than twice an earlier one, or within the first of these
# shares of the run. Ragged growth is allowed the second.
PAUSE_SHARES = (0.1, 0.2)
# Growth is fading if its rate falls by more than e to this power over the length of the run.
FADE = 1.8
# Growth that follows other growth must hold for this share of the run, to show that it is not fading too.
PROVEN_SHARE = 0.3
# So must growth that makes this share of its gain at once: in noise, the fit may draw a step as a ramp.
STEP_SHARE = 0.6
# Growth over the whole run must be this many times the deepest setback, or this many standard errors.
# A part of the run needs more, as it was picked for rising.
SETBACKS = 5.0
STANDARD_ERRORS = 4.5
# Jumps on a ragged ramp are part of its growth, if they raise it by this factor.
JUMPS_MATTER = 1.25
# The last third of accelerating growth is this much faster than the first.
ACCELERATION = 1.6
# No rate is claimed to be known better than this: a job's pace follows the load on its machine.
LEAST_MARGIN = 0.05


@dataclass(frozen=True)
class Trend:
    onset_seconds: float
    amount: float
    rate: float
    rate_range: tuple[float, float]
    rate_error: float
    shape: Shape
    fading: bool
    from_start: bool


def final_trend(curve: Curve, scale: Scale) -> Trend | None:
    """Growth that lasts to the end and holds its pace; failing that, growth that is fading."""
    fading, tried = None, set()
    for share in WINDOWS:
        first = _onset(curve, round((1 - share) * (len(curve.grid) - 1)), scale)
        if first is None or first in tried:
            continue
        tried.add(first)
        trend = _trend_from(curve, first, scale)
        if trend and not trend.fading:
            return trend
        fading = trend or fading
    return fading


def _onset(curve: Curve, first: int, scale: Scale) -> int | None:
    fit = curve.even[first:]
    if fit[-1] - fit.min() < scale.enough(fit[-1], curve.grid[-1] - curve.grid[first]):
        return None
    gains = lasting_gains(fit, scale.steps)
    return first + gains.lead_in if len(gains.starts) else None


def _trend_from(curve: Curve, first: int, scale: Scale) -> Trend | None:
    grid, fit = curve.grid[first:], curve.even[first:]
    seconds, share = float(grid[-1] - grid[0]), (len(grid) - 1) / (len(curve.grid) - 1)
    watched = int(curve.seconds.searchsorted(grid[0] - (grid[1] - grid[0]) / 2))
    if seconds < LEAST_SECONDS or share < LEAST_SHARE or len(curve.seconds) - watched < LEAST_POINTS:
        return None
    t, y = curve.seconds[watched:], curve.values[watched:]
    gains, line = _gains_and_slope(t, y, grid, fit, scale)
    if not _goes_on(gains, curve, first, scale):
        return None
    amount = float(min(gains.each.sum(), fit[-1] - fit.min()))
    least = min(amount, line.rate * seconds)
    setback = float((np.maximum.accumulate(y) - y).max())
    clear = least * math.sqrt(share) >= min(SETBACKS * setback, STANDARD_ERRORS * line.error * seconds)
    if least < scale.enough(fit[-1], seconds) or not clear:
        return None
    before = np.diff(curve.even[max(0, first - len(grid) // 2) : first + 1])
    follows_growth = grid[0] > curve.startup_end and median(before) > amount / len(grid) / 2
    if share < PROVEN_SHARE and (follows_growth or (y[2:] - y[:-2]).max() > STEP_SHARE * amount):
        return None

    total = np.concatenate([[0], np.cumsum(gains.each)])
    thirds = np.diff(np.interp(np.linspace(grid[0], grid[-1], 4), grid, total)) / (seconds / 3)
    fading = bool(thirds[2] < thirds[0] * math.exp(-FADE * share * 2 / 3))
    if follows_growth and not gains.stepwise and not gains.jumps.any():
        fading = fading or _may_be_fading(t, y, share)
    shape, rate, low, high = _pace(grid, total, thirds, gains, line)
    margin = max(2 * line.error, LEAST_MARGIN * rate)
    rate_range = max(min(low, rate - margin), RESTING * rate), max(high, rate + margin)
    rested = np.count_nonzero(np.diff(curve.even[: first + 1]) <= RESTING * amount / len(grid))
    from_start = bool(
        rested <= PAUSE_SHARES[0] * len(curve.grid) or (gains.stepwise and grid[0] <= curve.startup_end)
    )
    return Trend(float(grid[0]), amount, rate, rate_range, line.error, shape, fading, from_start)


def _goes_on(gains: Gains, curve: Curve, first: int, scale: Scale) -> bool:
    """Whether the rises are a habit, and the rest since the last one is no longer than usual."""
    if not len(gains.starts):
        return False
    steps = np.count_nonzero(curve.grid[first + gains.starts] > curve.startup_end)
    if gains.stepwise and steps < scale.steps:
        return False
    longest_rest = int((gains.starts[1:] - gains.ends[:-1]).max(initial=0))
    last_rest = len(gains.each) - int(gains.ends[-1])
    if max(longest_rest, last_rest, int(gains.starts[0])) > len(gains.each) / 3:
        return False
    if last_rest <= max(2 * longest_rest, PAUSE_SHARES[0] * len(curve.grid)):
        return True
    # Ragged growth has fallen as far behind its own line before.
    rise = curve.even[first : first + gains.ends[-1] + 1]
    points = np.arange(len(rise), dtype=float)
    pace = slope(points, rise).rate
    return bool(
        pace * last_rest <= np.ptp(rise - pace * points) and last_rest <= PAUSE_SHARES[1] * len(curve.grid)
    )


def _gains_and_slope(t: Floats, y: Floats, grid: Floats, fit: Floats, scale: Scale) -> tuple[Gains, Slope]:
    """Jumps are left out as changes of phase, if the growth between them is clear."""
    gains, line = lasting_gains(fit, scale.steps), slope(t, y)
    if not gains.jumps.any():
        return gains, line
    phases = np.concatenate([[0], np.cumsum(gains.jumps)])
    # A point in the middle of a jump gets a fraction, and so a phase of its own.
    within = slope(t, y, np.unique(np.interp(t, grid, phases).round(3), return_inverse=True)[1])
    if within.error < min(line.error, LEAST_MARGIN * within.rate):
        return gains, within
    if line.rate * (grid[-1] - grid[0]) > JUMPS_MATTER * gains.each.sum():
        return kept_gains(fit), line
    return gains, line


def _may_be_fading(t: Floats, y: Floats, share: float) -> bool:
    """Whether the samples leave room for a bend, which the fit would have drawn as one line."""
    half = len(t) // 2
    if half < LEAST_POINTS:
        return False
    early, late = slope(t[:half], y[:half]), slope(t[half:], y[half:])
    return late.rate - late.error < early.rate * math.exp(-FADE * share / 2)


def _pace(
    grid: Floats, total: Floats, thirds: Floats, gains: Gains, line: Slope
) -> tuple[Shape, float, float, float]:
    """The shape, the rate it goes on at, and the slowest and fastest that it has shown."""
    if gains.stepwise:
        one_step = line.rate / len(gains.starts)
        return "stepwise", line.rate, line.rate - one_step, line.rate + one_step
    early, middle, late = thirds.tolist()
    if early < middle < late and late > ACCELERATION * early:
        recent = max(3, len(grid) // 5)
        rate = max(late, slope(grid[-recent:], total[-recent:]).rate)
        return "accelerating", rate, late, rate + late - early
    # Where warm-up is still dying away, the mean would overstate what is to come.
    settling = early > middle >= late * (1 - LEAST_MARGIN) and early > line.rate * (1 + 3 * LEAST_MARGIN)
    rate = (middle + late) / 2 if settling else line.rate
    return "steady", rate, min(early, middle, late), max(middle, late, 0 if settling else early)
