"""Gradual growth that came to an end: a queue that filled, or a leak that was freed."""

import numpy as np

from jobmem_analysis.changepoints.fit import median
from jobmem_analysis.model.columns import Floats
from jobmem_analysis.model.growth import Episode
from jobmem_analysis.verdict.floor import FOOT, SAWTOOTH, Tooth
from jobmem_analysis.verdict.gains import RESTING, Flags, runs
from jobmem_analysis.verdict.rising_end import LEAST_POINTS, LEAST_SECONDS, Trend
from jobmem_analysis.verdict.scale import SETTLING_SECONDS, Scale
from jobmem_analysis.verdict.series import STARTUP_SECONDS, Curve

# A rise over less of the run than this is a step between phases.
LEAST_SHARE = 0.07
# Growth that has stopped is worth a mention only from this share of the peak.
NOTABLE_SHARE = 0.1
# A curve is rising while it would cover this share of its range in the length of the run.
RISING = 0.05
# A rise goes on through a rest of up to this share of the run.
BRIEF_REST = 0.03
# Imports come in bursts. A rise that stays this close to a line is something filling, however early.
STRAIGHT = 0.08
# So is one that stalled, as a job or a cgroup's counters can, but kept within this share of one pace
# for this share of its time.
LIKE_PACE, STEADY_SHARE = 0.2, 0.55
# After a fill, the heap creeps by up to this share of it, and on a busy machine for twice the usual time.
AFTERMATH_SHARE = 0.07
AFTERMATH_SECONDS = 2 * SETTLING_SECONDS


def find_episodes(curve: Curve, teeth: list[Tooth], scale: Scale) -> list[Episode]:
    grid, fit = curve.grid, _under_spikes(curve.even)
    episodes = []
    for start, end in zip(*runs(_rising(fit)), strict=True):
        if end - start < LEAST_POINTS - 1:
            continue
        top = float(fit[end])
        start, end = (start + point for point in _gradual_part(fit[start : end + 1]))
        amount = float(fit[end] - fit[start])
        if not _is_notable(curve, fit, start, end, top, scale):
            continue
        lowest_after = fit[end:].min()
        rises_again = fit[-1] - lowest_after > amount / 2
        if sum(tooth.fall > amount / 2 for tooth in teeth) + rises_again < SAWTOOTH:
            released = bool(fit[end] - lowest_after > amount / 2)
            began, ended = float(grid[start]), float(grid[end])
            episodes.append(Episode(began, ended, amount, released, ended - began))
    return episodes


def is_aftermath(trend: Trend, episode: Episode, curve: Curve) -> bool:
    """Whether the growth at the end is a small creep, soon after something much larger has filled."""
    since, creep = curve.seconds[-1] - episode.end_seconds, trend.amount
    if 0 < episode.end_seconds - trend.onset_seconds < LEAST_SHARE * since:  # It begins with the fill's last.
        creep -= np.ptp(np.interp([trend.onset_seconds, episode.end_seconds], curve.seconds, curve.fit))
    soon = since < AFTERMATH_SECONDS
    return bool(soon and not episode.released and creep < AFTERMATH_SHARE * episode.amount)


def _under_spikes(fit: Floats) -> Floats:
    """The curve with a straight line under each spike that is too brief to be an episode."""
    smooth = fit.copy()
    for peak, end in zip(*runs(np.diff(fit) < 0), strict=True):
        first = max(0, peak - round(LEAST_SHARE * len(fit)))
        low = np.flatnonzero(smooth[first:peak] <= fit[end] + FOOT * (fit[peak] - fit[end]))
        if len(low):
            start = first + low[-1]
            smooth[start : end + 1] = np.linspace(smooth[start], fit[end], end - start + 1)
    return smooth


def _rising(fit: Floats) -> Flags:
    least = RISING * np.ptp(fit[len(fit) // 20 :]) / len(fit)
    rising: Flags = np.diff(fit) > least
    starts, ends = runs(rising)
    for stopped, resumed in zip(ends[:-1], starts[1:], strict=True):
        if resumed - stopped <= BRIEF_REST * len(fit) and fit[resumed] >= fit[stopped] - least / RISING:
            rising[stopped:resumed] = True
    return rising


def _gradual_part(rise: Floats) -> tuple[int, int]:
    """Its first and last point, without a jump at the foot or a long flat approach to the top."""
    gains, start = np.diff(rise), 0
    while start + 2 < len(gains) and gains[start] > 2 * gains[start + 2]:
        start += 1
    midway = gains[start + np.argmax(rise[start + 1 :] >= (rise[start] + rise[-1]) / 2)]
    return start, start + int(np.cumsum(gains[start:] - RESTING * midway).argmax()) + 1


def _is_notable(curve: Curve, fit: Floats, start: int, end: int, top: float, scale: Scale) -> bool:
    grid, rise = curve.grid, fit[start : end + 1]
    amount, notable = rise[-1] - rise[0], max(NOTABLE_SHARE * fit.max(), 2 * scale.least)
    if grid[end] - grid[start] < max(LEAST_SECONDS, LEAST_SHARE * (grid[-1] - grid[0])) or amount < notable:
        return False
    watched = np.count_nonzero((curve.seconds >= grid[start]) & (curve.seconds <= grid[end]))
    mostly_a_jump = np.sort(np.diff(rise))[-2:].sum() > amount / 2
    if watched < LEAST_POINTS or mostly_a_jump:
        return False
    settled = np.interp(max(curve.startup_end, grid[0] + STARTUP_SECONDS), grid[start:], fit[start:])
    return bool(top - settled >= notable / 2) or _is_steady(rise)


def _is_steady(rise: Floats) -> bool:
    if np.abs(rise - np.linspace(rise[0], rise[-1], len(rise))).max() < STRAIGHT * (rise[-1] - rise[0]):
        return True
    gains = np.diff(rise)
    usual = median(gains)
    alike = np.abs(gains - usual) < LIKE_PACE * usual
    stalled = (gains < usual / 2).any()
    return bool(stalled and alike.mean() >= STEADY_SHARE and gains[alike].sum() > gains.sum() / 2)
