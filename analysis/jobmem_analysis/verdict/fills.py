"""A buffer that filled beneath spikes, which hide both its rise and its end from the level."""

from dataclasses import dataclass, replace

import numpy as np

from jobmem_analysis.changepoints.fit import noise
from jobmem_analysis.changepoints.slope import slope
from jobmem_analysis.model.columns import Floats
from jobmem_analysis.model.growth import Episode
from jobmem_analysis.verdict.episodes import find_episodes
from jobmem_analysis.verdict.floor import FOOT, SAWTOOTH, Tooth, floor_points
from jobmem_analysis.verdict.rising_end import LEAST_POINTS, PAUSE_SHARES, Trend, final_trend
from jobmem_analysis.verdict.scale import Scale
from jobmem_analysis.verdict.series import Curve

# A point is on the floor within this share of the spikes' height.
ON_FLOOR = 0.1
# Spikes leave the floor in view for this share of the run, and are this many times as high as its noise.
FLOOR_SHARE = 0.4
SPIKE_NOISES = 8
# The floor has come to rest if its slope, plus this many standard errors, is below this share of the pace.
REST_ERRORS = 3
REST_PACE = 0.25


@dataclass(frozen=True)
class Fill:
    episode: Episode
    floor: Curve
    later: Trend | None
    """A leak that goes on in the floor after the fill."""


def fill_under_spikes(level: Curve, lows: Floats, teeth: list[Tooth], scale: Scale) -> Fill | None:
    """The floor's largest rise, if it plainly came to rest or gave way to a leak."""
    if len(teeth) < SAWTOOTH:
        return None
    height = sorted(tooth.fall for tooth in teeth)[-SAWTOOTH]
    points = floor_points(level.seconds, lows, teeth)
    on_floor = lows - np.interp(level.seconds, level.seconds[points], lows[points]) <= ON_FLOOR * height
    on_floor[0] = False  # The least that a job holds in its first moments is nothing.
    seconds, values = level.seconds[on_floor], lows[on_floor]
    if len(seconds) < max(LEAST_POINTS, FLOOR_SHARE * len(lows)) or height < SPIKE_NOISES * noise(values):
        return None
    seen = level.seconds[level.seconds <= seconds[-1]]
    floor = Curve(seen, np.interp(seen, seconds, values), level.resolution)
    episodes = [e for e in find_episodes(floor, [], scale) if e.end_seconds < seconds[-LEAST_POINTS]]
    rise = max(episodes, key=lambda episode: episode.amount, default=None)
    if not rise or rise.released or rise.amount < FOOT * height:
        return None
    hidden = any(rise.start_seconds < tooth.end_seconds < rise.end_seconds for tooth in teeth)
    after = seconds >= rise.end_seconds
    during = (seconds >= rise.start_seconds) & ~after
    # A step that came during a spike is joined up as a ramp too.
    step = np.diff(values)[(seconds[1:] > rise.start_seconds) & ~after[:-1]].max(initial=0)
    if not hidden or step > rise.amount / 2 or np.count_nonzero(during) < LEAST_POINTS:
        return None
    # If it stopped during a spike, the joined line runs on to that spike's end.
    pace = max(rise.amount / rise.working_seconds, slope(seconds[during], values[during]).rate)
    took = rise.amount / pace
    episode = replace(rise, end_seconds=rise.start_seconds + took, working_seconds=took)
    later = final_trend(floor, scale)
    if later and not later.fading and later.onset_seconds >= episode.end_seconds:
        return Fill(episode, floor, later)
    rested = _rests(seconds[after], values[after], pace, level, scale)
    return Fill(episode, floor, None) if rested else None


def _rests(seconds: Floats, values: Floats, pace: float, level: Curve, scale: Scale) -> bool:
    rest, span = slope(seconds, values), float(np.ptp(seconds))
    return bool(
        span > PAUSE_SHARES[0] * np.ptp(level.seconds)
        and abs(rest.rate) + REST_ERRORS * rest.error < REST_PACE * pace
        and rest.rate * span < scale.enough(values[-1], span)
    )
