"""What one resource's curve shows. Each fact is worked out when it is first asked for."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jobmem_analysis.evidence import single_call
from jobmem_analysis.evidence.context import STARTUP_OR_EXIT_SHARE, JobContext
from jobmem_analysis.evidence.kills import JUMP_SECONDS, final_jump, like_steps
from jobmem_analysis.model.growth import Episode, Jump
from jobmem_analysis.series import thresholds as limits
from jobmem_analysis.series.fit import Indices, median
from jobmem_analysis.series.floor import Floor, floor_of
from jobmem_analysis.series.rises import Rise, episodes_in, final_rise, recent_slope
from jobmem_analysis.series.slope import Slope, slope
from jobmem_analysis.series.window import Window

# Where nothing shows when start-up ended, it is taken to last this long.
_STARTUP_SECONDS = 15.0
# What a job that completed took in its first moments, and then kept, was loading if it took less than this.
_LOADING_SECONDS = 120.0
# In fewer samples than this, a rise that came mostly between three of them is a step.
_FEW_SAMPLES, _STEP_GAIN_SHARE = 2 * limits.LEAST_SAMPLES, 2 / 3
# Times in a run are known to about this share of its length.
TIMING_SHARE = 0.05
# A rise over less of a window than this is too brief for that window's points to measure.
_BRIEF_SHARE = 0.1
# A rise that is not long enough by its share of the run lasts if it adds this share of the level.
_STEEP_SHARE = 0.1
# After a buffer has filled, its heap settles for up to this long, by up to this share of the fill.
_SETTLING_SECONDS, _SETTLING_SHARE = 90.0, 0.07
# An earlier rise is like the last one if it reached this share of its height, in this share of its time.
_PRECEDENT_HEIGHT_SHARE, _PRECEDENT_TIME_SHARE = 2 / 3, 1 / 3
# Troughs or peaks that rise at less than this share of the curve's pace are level.
_LEVEL_PACE_SHARE = 1 / 3
# A fall of this share of a rise ends in a trough, and troughs within the second share of it are level.
_RELEASE_SHARE, _LEVEL_TROUGHS_SHARE = 0.1, 0.05


@dataclass(frozen=True)
class Curve:
    """One resource's samples while the job worked, with the facts that the rules ask about."""

    window: Window
    scale: limits.Scale
    context: JobContext

    @cached_property
    def least_growth(self) -> float:
        """The smallest growth that matters at this level and over this time."""
        return self.scale.enough(median(self.window.values), self.window.span)

    @cached_property
    def started_seconds(self) -> float:
        """When start-up was over, at the latest."""
        span = self.window.span
        guess = max(TIMING_SHARE * span, min(STARTUP_OR_EXIT_SHARE * span, _STARTUP_SECONDS))
        return max(float(self.window.seconds[0] + guess), self.window.clock(self.context.loaded_seconds))

    @cached_property
    def is_flat(self) -> bool:
        """Whether it never moved by enough to matter, so that no change points need be sought."""
        work = self.window.last(1 - 1 / limits.POINTS)
        least = self.scale.enough(work.lows.min(), work.span, throughout=True)
        return bool(work.values.max() - work.lows.min() < least)

    @cached_property
    def floor(self) -> Floor:
        """The curve beneath its teeth, divided at its change points."""
        return floor_of(self.window, self.least_growth)

    @cached_property
    def rise(self) -> Rise | None:
        """The growth that goes on to the end, if there is one."""
        if self.is_flat:
            return None
        rise = self._zoomed_in(final_rise(self.floor, self.scale, self.started_seconds), self.window)
        if not rise or self._is_coarse_step(rise):
            return None
        rise = self._joined_across_tooth(rise)
        hidden = rise.onset_seconds - self.started_seconds
        if hidden > 0 and rise.onset_seconds <= self.floor.grid[0]:  # Its beginning is under the first tooth.
            return replace(rise, onset_seconds=self.started_seconds, amount=rise.amount + rise.rate * hidden)
        if rise.seconds < self.window.span / 2:  # Winning back its usual level is not growth.
            usual = median(self.floor.fit[self.floor.grid <= rise.onset_seconds])
            rise = replace(rise, amount=min(rise.amount, rise.level - usual))
        return rise if rise.amount >= self.scale.least else None

    def _joined_across_tooth(self, rise: Rise) -> Rise:
        """Takes in the episode before, if all that parts them is a tooth, under which a floor is flat."""
        floor, window = self.floor, self.window
        before = [each for each in self.episodes if each.end_seconds <= rise.onset_seconds]
        if not (floor.tooth_height and before) or (earlier := before[-1]).released or rise.fading:
            return rise
        between = window.values[
            slice(*window.seconds.searchsorted([earlier.end_seconds, rise.onset_seconds]))
        ]
        gap, pace = rise.onset_seconds - earlier.end_seconds, earlier.amount / earlier.working_seconds
        went_on = len(between) > 0 and between.max() - between[0] > pace * gap / 2
        is_alike = max(pace, rise.rate) < 2 * min(pace, rise.rate)
        if not (went_on and is_alike and gap < min(earlier.working_seconds, rise.seconds)):
            return rise
        amount = earlier.amount + rise.amount
        rate = amount / (rise.end_seconds - earlier.start_seconds)
        rates = min(rate, rise.rate_range[0]), max(rate, rise.rate_range[1])
        return replace(rise, onset_seconds=earlier.start_seconds, amount=amount, rate=rate, rate_range=rates)

    def _is_coarse_step(self, rise: Rise) -> bool:
        """Whether the rise is a line through one step, which a few samples cannot set apart, and a rest."""
        gains = np.diff(self.window.values[self.window.seconds >= rise.onset_seconds])
        if not 0 < len(gains) < _FEW_SAMPLES:
            return False
        sudden = np.sort(gains)[-2:].sum() > _STEP_GAIN_SHARE * gains.sum()
        return bool(sudden and gains[-1] < limits.RESTING * gains.mean())

    def _zoomed_in(self, rise: Rise | None, window: Window) -> Rise | None:
        """Returns the rise in ever shorter ends of the window, while the end stands above all before it."""
        if rise and rise.seconds >= _BRIEF_SHARE * window.span and not (rise.fading and self.context.killed):
            return rise
        part = window.last(limits.LASTING_SHARE)
        earlier, top = self.window.values[: -len(part.values)], part.values[-limits.NEAR_SAMPLES :].max()
        if not part.can_be_judged or top < max(
            earlier[len(earlier) // 10 :].max(), part.values[0] + self.least_growth
        ):
            return rise
        closer = final_rise(floor_of(part, self.least_growth), self.scale, part.seconds[0])
        usable = closer and (self.context.killed or not closer.fading)
        return self._zoomed_in(closer if usable else rise, part)

    @cached_property
    def is_lasting(self) -> bool:
        """Whether the rise is longer than a last phase, such as saving results."""
        rise, job, span = self.rise, self.context, self.window.span
        if not rise or rise.seconds >= limits.LASTING_SHARE * span:
            return rise is not None
        if job.killed or (job.running and job.limit and rise.level + rise.amount > job.limit):
            return rise.seconds >= JUMP_SECONDS
        least, most, completed = limits.LASTING_SECONDS
        needed = completed if job.completed else min(max(least, _BRIEF_SHARE * span), most)
        return rise.seconds >= needed and rise.amount >= min(_STEEP_SHARE * rise.level, limits.LARGE_BYTES[1])

    @cached_property
    def is_settling(self) -> bool:
        """Whether the rise is a small creep, soon after something much larger has filled."""
        rise = self.rise
        return rise is not None and any(
            not each.released
            and 0 <= rise.end_seconds - each.end_seconds < _SETTLING_SECONDS
            and rise.amount < _SETTLING_SHARE * each.amount
            for each in self.ended_episodes
        )

    @cached_property
    def has_precedent(self) -> bool:
        """Whether a rise about as large and as long was given back earlier."""
        if not (rise := self.rise):
            return False
        earlier = self.window[: int(self.window.seconds.searchsorted(rise.onset_seconds)) + 1]
        levels = earlier.values
        if rise.seconds >= limits.LASTING_SHARE * self.window.span:  # It is a rise of the floor, not a tooth.
            levels = np.interp(earlier.seconds, self.floor.grid, self.floor.fit)
        heights = (levels - rise.level) / rise.amount + 1
        steps = np.diff(earlier.seconds)
        rising = (np.diff(levels) > limits.RESTING * rise.rate * steps) & (heights[1:] > 0)
        as_long = steps[rising].sum() > _PRECEDENT_TIME_SHARE * rise.seconds
        return bool(as_long and heights.max() > _PRECEDENT_HEIGHT_SHARE)

    @cached_property
    def has_level_troughs_or_peaks(self) -> bool:
        """Whether the troughs, or the peaks, plainly take no part in the rise."""
        if not (rise := self.rise):
            return False
        window, first = self.window, max(rise.onset_seconds, self.started_seconds)
        times = np.linspace(first, rise.end_seconds, limits.RISE_POINTS + 1, endpoint=False)
        starts = np.unique(window.seconds.searchsorted(times))
        extremes = np.minimum.reduceat(window.lows, starts), np.maximum.reduceat(window.values, starts)
        lines = [slope(window.seconds[starts], each) for each in extremes]
        # Too few teeth to find a floor under still show it, where each large release ends.
        falls = np.diff(window.values, prepend=-np.inf) < -_RELEASE_SHARE * rise.amount
        troughs = np.flatnonzero(falls & ~np.roll(falls, -1) & (window.seconds > first))
        if len(troughs) > 1:
            gain, between = _gain_of_troughs(window, troughs, rise.amount), np.ptp(window.seconds[troughs])
            if gain < _LEVEL_TROUGHS_SHARE * rise.amount and between > _BRIEF_SHARE * rise.seconds:
                lines.append(Slope(float(gain / between), 0.0))
        least_pace = min(abs(line.rate) + line.error for line in lines)
        return least_pace < _LEVEL_PACE_SHARE * rise.amount / rise.seconds

    def began_at_start(self, rise: Rise) -> bool:
        """Whether the job had hardly rested before this rise."""
        grid, fit = self.floor.grid, self.floor.fit
        slow = np.diff(fit) < limits.RESTING * rise.rate * (grid[1] - grid[0])
        rested_share = (slow & (grid[1:] <= rise.onset_seconds)).mean()
        in_steps = rise.shape == "stepwise" and rise.onset_seconds <= self.started_seconds
        return bool(in_steps or (rested_share <= _BRIEF_SHARE and rise.seconds > self.window.span / 2))

    @cached_property
    def episodes(self) -> list[Episode]:
        """Each stretch of growth, less loading before workers start and steps that a busy machine slowed."""
        found = [] if self.is_flat else episodes_in(self.floor, self.scale, self.started_seconds)
        loaded, wall = self.window.clock(self.context.loaded_seconds), self.window.wall
        return [
            e
            for e in found
            if e.released or e.end_seconds - limits.LASTING_SHARE * e.working_seconds > loaded
            if not self._is_loading(e)
            if not single_call.is_delayed_step(
                self.context, wall(e.start_seconds), wall(e.end_seconds), e.amount
            )
        ]

    def _is_loading(self, episode: Episode) -> bool:
        """Whether a job that completed had only been starting up: it then worked on for twice as long."""
        span = self.window.span
        took = episode.end_seconds - self.window.seconds[0]
        early = took <= min(STARTUP_OR_EXIT_SHARE * span, max(_LOADING_SECONDS, TIMING_SHARE * span))
        return bool(self.context.completed and early and not episode.released)

    @cached_property
    def ended_episodes(self) -> list[Episode]:
        """The episodes that were released, or stopped before the run did."""
        over = self.window.seconds[-1] - TIMING_SHARE * self.window.span
        return [each for each in self.episodes if each.released or each.end_seconds <= over]

    @cached_property
    def recent_slope(self) -> Slope:
        """The slope of the second half, apart from changes of phase."""
        return Slope(0.0, 0.0) if self.is_flat else recent_slope(self.floor)

    @cached_property
    def call_start(self) -> float | None:
        """When the rise began by the wall clock, if it all came inside one call."""
        if not self.rise or self.rise.fading or self.context.running:
            return None
        start, end = self.window.wall(self.rise.onset_seconds), self.window.wall_seconds[-1]
        return start if single_call.in_one_call(self.context, start, end, self.rise.amount) else None

    @cached_property
    def is_delayed_jump(self) -> bool:
        """Whether the rise is one allocation, which only a busy machine drew out."""
        if not self.context.killed or not self.window.can_be_judged or self.call_start is None:
            return False
        end = self.window.wall_seconds[-1]
        return single_call.undelayed_seconds(self.context, self.call_start, end) < limits.RISE_SECONDS

    @cached_property
    def jump(self) -> Jump | None:
        """The sudden rise that took a killed job to its limit."""
        if not self.context.killed or self.context.refusal:
            return None
        known_seconds = self.rise.seconds if self.is_delayed_jump and self.rise else 0.0
        return final_jump(self.window, self.context.limit, known_seconds)

    @cached_property
    def steps_to_kill(self) -> int:
        """How many like steps took a killed job to its limit."""
        return like_steps(self.floor, self.started_seconds, self.context.limit) if self.context.killed else 0


def _gain_of_troughs(window: Window, troughs: Indices, amount: float) -> float:
    """Returns how far the troughs rose. Under a few growing teeth, a sample misses one by an interval."""
    lows, before, after = window.lows[troughs], window.values[: troughs[-1]], window.values[troughs[-1] :]
    back_down = lows[-1] - lows.min() < _LEVEL_TROUGHS_SHARE * amount
    largest_last = after.max() - lows[-1] >= limits.ALIKE * (before.max() - lows[-1])
    if len(troughs) > limits.SEVERAL or not (largest_last or back_down):
        return float(np.ptp(lows))
    top = -1 if largest_last else int(lows.argmax())
    missed = min(np.ptp(window.values[troughs[top] :][:2]), limits.MISSED_TROUGH_SHARE * amount)
    return float(max(0.0, lows[top] - missed - lows.min()))
