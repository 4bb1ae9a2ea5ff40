"""Finds the growth in a floor: the rise that lasts to its end, and the episodes that came to an end."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from jobmem_analysis.model.columns import Floats
from jobmem_analysis.model.growth import Episode, Shape
from jobmem_analysis.series import thresholds as limits
from jobmem_analysis.series.fit import median
from jobmem_analysis.series.floor import Floor, stretches
from jobmem_analysis.series.slope import Slope, slope
from jobmem_analysis.series.trend import trend

# A change is a step between phases only if it is this many times the usual pace.
STEP_PACE = 4.0
# However long the run, growth that takes this long is no step.
LONGEST_STEP_SECONDS = 480.0
# Growth has stopped after a rest of this share of its length, unless it has rested half as long before.
PAUSE_SHARE = 0.14
# No rise holds a rest of more than this share of its length.
LONGEST_REST_SHARE = 1 / 3
# After faster growth, a rise over less than this share of the run is the tail of that growth.
TAIL_SHARE = 1 / 3
# A rise of this many times its deepest setback stands out from any noise.
SETBACKS = 5.0
# This many troughs even out the samples that miss a tooth's bottom.
ENOUGH_TROUGHS = 10
# A first third that is this many times the mean pace still holds some warm-up.
WARM_UP_PACE = 1.2
# A pace is no start-up's if the floor keeps it up again for this share of the later time.
RECURRING_SHARE = 0.25
# An episode lasts while the curve climbs at this share of the pace that would cross its range in the run.
EPISODE_PACE = 0.04
# A straight rise stays within this share of its usual pace.
STRAIGHT_TOLERANCE = 0.2
# A rate's range goes no lower than this share of it.
SLOWEST_RATE_SHARE = 0.2
# After a growth, a floor is level if it stays within this share of that growth.
LEVEL_SHARE = 0.2
# A rise that is small, but lasts throughout, may fall back by no more than this share of itself.
THROUGHOUT_SETBACK_SHARE = 0.1


@dataclass(frozen=True)
class Rise:
    onset_seconds: float
    end_seconds: float
    amount: float
    level: float
    """Under the teeth, where it ends."""
    rate: float
    rate_range: tuple[float, float]
    shape: Shape = "steady"
    fading: bool = False
    interrupted: bool = False
    """It starts with a rest or holds a long one, so what came before that is probably something else."""

    @property
    def seconds(self) -> float:
        return self.end_seconds - self.onset_seconds

    @classmethod
    def through(cls, seconds: Floats, values: Floats, shape: Shape = "steady") -> "Rise":
        """Returns the rise through a few readings that are known to rise."""
        rate, low, high = trend(seconds, values)
        margin = min((high - low) / 2 if len(seconds) >= limits.RISE_POINTS else math.inf, rate / 2)
        start, end = float(seconds[0]), float(seconds[-1])
        return cls(start, end, rate * (end - start), float(values[-1]), rate, _range(rate, margin), shape)


def final_rise(floor: Floor, scale: limits.Scale, started_seconds: float) -> Rise | None:
    """Returns the longest rise that starts at a change point and holds its pace, or else one that fades."""
    found: list[Rise] = []
    span = floor.window.span
    for first in np.unique(floor.grid.searchsorted(floor.seconds[floor.edges[:-1]] - 1e-9)):
        if rise := _rise_from(floor, int(first), scale, started_seconds):
            if not rise.fading and not rise.interrupted and rise.seconds >= limits.LASTING_SHARE * span:
                return rise
            found.append(rise)
    return min(found, key=lambda rise: rise.fading, default=None)


class _Tail(NamedTuple):
    """The floor from some point on."""

    gains: Floats
    """Of the fit, from each point of its grid to the next."""
    seconds: Floats
    values: Floats
    line: Slope


def _tail(floor: Floor, first: int) -> _Tail:
    inside = floor.seconds >= floor.grid[first] - (floor.grid[1] - floor.grid[0]) / 2
    t, y = floor.seconds[inside], floor.values[inside]
    return _Tail(np.diff(floor.fit[first:]), t, y, slope(t, y))


def _without_steps(tail: _Tail, floor: Floor, most_steps: float = math.inf) -> _Tail:
    """Returns the tail with its changes of phase closed up, unless they are so many as to be the growth."""
    gains, grid, usual = tail.gains.copy(), floor.grid[-len(tail.gains) - 1 :], median(tail.gains)
    longest = max(2, limits.STEP_SHARE * len(floor.grid))
    steps = [s for s in stretches(np.abs(gains) > STEP_PACE * abs(usual)) if s.stop - s.start <= longest]
    sizes = np.array([gains[step].sum() for step in steps])
    if not steps or np.sign(sizes[np.abs(sizes) > limits.SLIGHT * np.abs(sizes).max()]).sum() >= most_steps:
        return tail
    for step in steps:
        gains[step] = usual
    half = (grid[1] - grid[0]) / 2
    place = np.searchsorted(
        [at for s in steps for at in (grid[s.start] - half, grid[s.stop] + half)], tail.seconds
    )
    t, y, phase = tail.seconds[place % 2 == 0], tail.values[place % 2 == 0], place[place % 2 == 0] // 2
    if len(t) < limits.RISE_POINTS:
        return tail
    # Each phase has its own level, and all share the slope.
    mean_t, mean_y = (
        (np.bincount(phase, each) / np.maximum(np.bincount(phase), 1))[phase] for each in (t, y)
    )
    line = slope(t - mean_t, y - mean_y)
    return _Tail(gains, t, y - mean_y + line.rate * mean_t, line)


def _rise_from(floor: Floor, first: int, scale: limits.Scale, started: float) -> Rise | None:
    """Returns the rise from grid point `first` to the end, if it is large, lasting and clear of noise."""
    grid, fit = floor.grid[first:], floor.fit[first:]
    seconds = float(grid[-1] - grid[0])
    if len(grid) < limits.RISE_POINTS or seconds < limits.RISE_SECONDS or fit[-1] - fit.min() < scale.least:
        return None
    whole = _tail(floor, first)
    tail = _without_steps(whole, floor, scale.steps)
    usual = median(tail.gains)
    stepwise = usual <= limits.RESTING * tail.gains.mean() or not 0 < tail.gains.sum() < 2 * (
        fit[-1] - fit[0]
    )
    if stepwise:  # Only what is never given back counts.
        tail = whole._replace(gains=np.diff(np.minimum.accumulate(fit[::-1])[::-1]))
    elif _starts_up(whole.gains, usual) or median(whole.gains[:3]) < limits.SLIGHT * usual:
        return None  # It starts in a start-up or a rest, so a later change point is its onset.
    rises = stretches(tail.gains > limits.RESTING * tail.gains.mean())
    steps = np.array([tail.gains[each].sum() for each in rises if grid[each.start] > started] or [0])
    if stepwise and np.count_nonzero(steps > limits.SLIGHT * steps.max()) < scale.steps:
        return None
    rests = [later.start - earlier.stop for earlier, later in pairwise(rises)]
    amount = float(min(tail.gains.sum(), fit[-1] - fit.min()))
    throughout = not stepwise and seconds >= limits.THROUGHOUT_SHARE * floor.window.span
    throughout = throughout and _setback(tail) <= THROUGHOUT_SETBACK_SHARE * amount
    least = max(scale.enough(fit[-1], seconds, throughout), _gain_by_chance(tail, floor))
    if not _goes_on(rises, rests, len(grid) - 1) or min(amount, tail.line.rate * seconds) < least:
        return None
    # On a ragged ramp the steps are more of the same, not changes of phase.
    ragged = tail.line.error > limits.RATE_MARGIN * tail.line.rate and whole.line.rate > tail.line.rate
    line = whole.line if ragged else tail.line
    before = np.diff(floor.fit[max(0, first - len(grid) // 2) : first + 1])
    follows_growth = not stepwise and grid[0] > started and first > 0 and median(before) > tail.gains.mean()
    lone_rest = sum(rest > PAUSE_SHARE * len(floor.grid) for rest in rests) == 1
    rise = Rise(
        float(grid[rises[0].start]),
        float(grid[-1]),
        amount,
        float(fit[-1]),
        line.rate,
        _range(line.rate, line.rate / len(rises) if stepwise else 2 * line.error),
        "stepwise" if stepwise else "steady",
        _is_fading(tail, seconds / floor.window.span, follows_growth),
        not stepwise and (lone_rest or rises[0].start > limits.STEP_SHARE * len(grid)),
    )
    return rise if stepwise or ragged else _with_pace(rise, tail)


def _starts_up(gains: Floats, usual: float) -> bool:
    """Returns whether it begins much faster than it goes on. Under a few teeth, that pace comes again."""
    again = np.quantile(gains[len(gains) // 3 :], 1 - RECURRING_SHARE)
    return bool(gains[:3].max() > 2 * max(usual, again))


def _goes_on(rises: list[slice], rests: list[int], points: int) -> bool:
    """Returns whether no rest is long, and the last one is no longer than usual."""
    if not rises:
        return False
    last_rest, usual = points - rises[-1].stop, 2 * max(rests, default=0)
    if len(rests) == 1:  # One rest makes no habit, so the last must also be brief beside the rise before it.
        usual = min(round(limits.ALIKE * rests[0]), (rises[-1].stop - rises[-1].start) // 2)
    long = max(rises[0].start, *rests, last_rest) > LONGEST_REST_SHARE * points
    return not long and last_rest <= max(usual, PAUSE_SHARE * points)


def _gain_by_chance(tail: _Tail, floor: Floor) -> float:
    """Returns the gain that noise could fake: more in a part of the run, as that was picked for rising."""
    if len(tail.seconds) < limits.RISE_POINTS:
        return math.inf
    by_chance = tail.line.margin(limits.CHANCE) * float(np.ptp(tail.seconds))
    doubt = min(SETBACKS * _setback(tail), by_chance) * math.sqrt((len(floor.grid) - 1) / len(tail.gains))
    return max(
        doubt,
        limits.MISSED_TROUGH_SHARE * floor.tooth_height * min(1, ENOUGH_TROUGHS / len(tail.seconds)) ** 2,
    )


def _setback(tail: _Tail) -> float:
    """Returns its deepest fall from an earlier high."""
    return float((np.maximum.accumulate(tail.values) - tail.values).max(initial=0.0))


def _rates_by_third(tail: _Tail, seconds: float) -> list[float]:
    """Returns the rate in each third of its time."""
    total = np.append(0, np.cumsum(tail.gains))
    at = np.interp(np.linspace(0, len(tail.gains), 4), np.arange(len(total)), total)
    return [float(gain) * 3 / seconds for gain in np.diff(at)]


def _is_fading(tail: _Tail, share: float, follows_growth: bool) -> bool:
    """Returns whether its rate dies away. After faster growth that is presumed, as a line can hide a bend."""
    first, _, last = _rates_by_third(tail, 1.0)
    if last < first * math.exp(-limits.FADE * share * 2 / 3) or (follows_growth and share < TAIL_SHARE):
        return True
    t, y, half = tail.seconds, tail.values, len(tail.seconds) // 2
    if half < limits.RISE_POINTS:
        return False
    early, late = slope(t[:half], y[:half]), slope(t[half:], y[half:])
    doubt = -late.error if follows_growth else limits.ERRORS * late.error
    return late.rate + doubt < early.rate * math.exp(-limits.FADE * share / 2)


def _with_pace(rise: Rise, tail: _Tail) -> Rise:
    """Returns the rise with the rate that it goes on at, and the slowest and fastest that it has shown."""
    early, middle, late = thirds = _rates_by_third(tail, rise.seconds)
    if 0 < early < middle < late and late > limits.ALIKE * early:
        recent = max(3, len(tail.seconds) // 5)
        rate = max(late, slope(tail.seconds[-recent:], tail.values[-recent:]).rate)
        return replace(rise, shape="accelerating", rate=rate, rate_range=(late, rate + late - early))
    if early > max(middle, late, rise.rate * WARM_UP_PACE) and middle + late > 0:
        rate = (middle + late) / 2  # Warm-up is still dying away, so the mean overstates what is to come.
        return replace(rise, rate=rate, rate_range=_range(rate, abs(middle - late) / 2))
    low, high = rise.rate_range
    return replace(
        rise, rate_range=(max(min(low, *thirds), SLOWEST_RATE_SHARE * rise.rate), max(high, *thirds))
    )


def _range(rate: float, margin: float) -> tuple[float, float]:
    margin = max(margin, limits.RATE_MARGIN * rate)
    return max(rate - margin, SLOWEST_RATE_SHARE * rate), rate + min(margin, 2 * rate)


def recent_slope(floor: Floor) -> Slope:
    """Returns the slope of the second half, less changes of phase."""
    line = _without_steps(_tail(floor, len(floor.grid) // 2), floor).line
    return line if math.isfinite(line.error) else _tail(floor, 0).line


def episodes_in(floor: Floor, scale: limits.Scale, started_seconds: float) -> list[Episode]:
    """Returns each gradual or stepwise growth of a notable size, whether or not it has ended."""
    grid, fit = floor.grid, floor.fit
    gains = np.diff(fit)
    rising = gains > EPISODE_PACE * np.ptp(fit[len(fit) // 20 :]) / len(fit)
    # A rise goes on through a brief rest, but not through a fall.
    bridged = ndimage.binary_closing(rising, np.ones(max(1, round(limits.STEP_SHARE * len(fit))), bool))
    rises = stretches(rising | (bridged & (gains > -limits.SLIGHT * np.ptp(fit))))
    found = [_episode(floor, *_gradual_part(gains, rise), scale, started_seconds) for rise in rises]
    steps = [rise for rise in rises if grid[rise.start] > started_seconds and gains[rise].sum() > scale.least]
    if len(steps) >= scale.steps and not any(found):
        start, end = steps[0].start, steps[-1].stop
        if fit[end] - fit[start] > sum(gains[step].sum() for step in steps) / limits.ALIKE:
            found = [_episode(floor, start, end, scale, started_seconds, stepwise=True)]
    episodes = [episode for episode in found if episode]
    return episodes if sum(episode.released for episode in episodes) < limits.SEVERAL else []


def _gradual_part(gains: Floats, rise: slice) -> tuple[int, int]:
    """Returns a rise's first and last point, less a step at the foot or a long flat approach to the top."""
    start = rise.start
    while start + 2 < rise.stop and gains[start] > 2 * gains[start + 2]:
        start += 1
    total = np.cumsum(gains[start : rise.stop])
    midway = median(
        gains[start + np.argmax(total >= total[-1] / 5) : start + np.argmax(total >= total[-1] * 4 / 5) + 1]
    )
    start += int(np.argmax(gains[start : rise.stop] > limits.SLIGHT * midway))
    return start, start + int(np.cumsum(gains[start : rise.stop] - limits.RESTING * midway).argmax()) + 1


def _episode(
    floor: Floor, start: int, end: int, scale: limits.Scale, started: float, stepwise: bool = False
) -> Episode | None:
    """Returns the growth between two grid points, unless it is small, sudden or part of the imports."""
    grid, fit = floor.grid, floor.fit
    rise, began, ended = fit[start : end + 1], float(grid[start]), float(grid[end])
    amount, notable = (
        float(rise[-1] - rise[0]),
        max(limits.NOTABLE_SHARE * fit.max(), 2 * scale.least, floor.tooth_height / 2),
    )
    seen = np.count_nonzero((floor.seconds >= began) & (floor.seconds <= ended))
    shortest = max(limits.RISE_SECONDS, min(limits.STEP_SHARE * floor.window.span, LONGEST_STEP_SECONDS))
    if amount < notable or ended - began < shortest or seen < limits.RISE_POINTS:
        return None
    if not stepwise and np.sort(np.diff(rise))[-2:].sum() > amount / 2:
        return None
    # Imports come in bursts, so an early rise counts only if it is straight.
    gains, after_start = (
        np.diff(rise),
        rise[-1] - np.interp(started + grid[1] - grid[0], grid[start:], fit[start:]),
    )
    steady = np.abs(gains - median(gains)) < STRAIGHT_TOLERANCE * median(gains)
    if after_start < notable / 2 and (steady.mean() < 1 / 2 or gains[steady].sum() < amount / 2):
        return None
    released = fit[end] - fit[end:].min() > amount / 2
    return Episode(began, ended, amount, bool(released), ended - began, _stays_level(floor, end, amount))


def _stays_level(floor: Floor, end: int, amount: float) -> bool:
    """Whether the floor hardly moves from a grid point on, and nor do the samples above it."""
    later = floor.window.values[floor.window.seconds >= floor.grid[end]]
    usual = [median(part) for part in np.array_split(later, limits.RISE_POINTS) if len(part)]
    return bool(max(np.ptp(floor.fit[end:]), np.ptp(usual or 0.0)) <= LEVEL_SHARE * amount)
