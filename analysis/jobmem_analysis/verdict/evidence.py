"""All that the rules may look at, for one series. Each item is worked out when a rule first asks."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jobmem_analysis.changepoints.fit import median
from jobmem_analysis.changepoints.slope import Slope, slope
from jobmem_analysis.model.growth import Episode, Jump
from jobmem_analysis.verdict import thresholds as limits
from jobmem_analysis.verdict.clues import Clues
from jobmem_analysis.verdict.floor import Floor, floor_of
from jobmem_analysis.verdict.rises import Rise, episodes_in, final_rise, recent_slope
from jobmem_analysis.verdict.window import Window


@dataclass(frozen=True)
class Evidence:
    window: Window
    scale: limits.Scale
    clues: Clues

    @cached_property
    def enough(self) -> float:
        return self.scale.enough(median(self.window.values), self.window.span)

    @cached_property
    def started_seconds(self) -> float:
        """When start-up was over, at the latest."""
        window, first = self.window, self.window.seconds[0]
        guess = max(
            limits.RATE_MARGIN * window.span, min(limits.EDGE_SHARE * window.span, limits.STARTUP_SECONDS)
        )
        return max(float(first + guess), window.clock(self.clues.loaded_seconds))

    @cached_property
    def is_flat(self) -> bool:
        """It never moved by enough to matter, so there is nothing to divide."""
        work = self.window[
            int(self.window.seconds.searchsorted(self.window.seconds[0] + self.window.span / limits.POINTS)) :
        ]
        return bool(
            work.values.max() - work.lows.min() < self.scale.enough(work.lows.min(), self.window.span)
        )

    @cached_property
    def floor(self) -> Floor:
        return floor_of(self.window, self.enough)

    @cached_property
    def rise(self) -> Rise | None:
        """Growth that lasts to the end. While the end stands above all before it, it is looked at closer."""
        window, floor, span = self.window, self.floor, self.window.span
        rise = None if self.is_flat else final_rise(floor, self.scale, self.started_seconds, span)
        part = window
        while not self.is_flat and (
            not rise or (rise.fading and self.clues.killed) or rise.seconds < limits.NOTABLE_SHARE * part.span
        ):
            first = int(window.seconds.searchsorted(window.seconds[-1] - limits.LASTING_SHARE * part.span))
            part, earlier = window[first:], window.values[first // 10 : first]
            if not part.can_be_judged or part.values[-limits.TEETH :].max() < earlier.max():
                break
            if (
                part.values[-limits.TEETH :].max() - median(part.values[: len(part.values) // 4])
                < self.enough
            ):
                break
            closer = final_rise(floor_of(part, self.enough), self.scale, part.seconds[0], part.span)
            rise = closer if closer and (self.clues.killed or not closer.fading) else rise
        if rise and self.started_seconds < rise.onset_seconds <= floor.grid[0]:  # Teeth hid its beginning.
            hidden = rise.onset_seconds - self.started_seconds
            rise = replace(rise, onset_seconds=self.started_seconds, amount=rise.amount + rise.rate * hidden)
        return rise and self._beyond_the_usual(rise)

    def _beyond_the_usual(self, rise: Rise) -> Rise | None:
        """Winning back a level that it held for most of the run is not growth."""
        earlier = self.floor.fit[self.floor.grid < rise.onset_seconds]
        if rise.seconds > self.window.span / 2 or not len(earlier):
            return rise
        amount = min(rise.amount, self.level_after(rise) - median(earlier))
        return replace(rise, amount=amount) if amount >= self.scale.least else None

    def level_after(self, rise: Rise) -> float:
        """The level under the teeth, where the rise ends."""
        window = self.window
        recent = (window.seconds >= rise.end_seconds - limits.NOTABLE_SHARE * rise.seconds) & (
            window.seconds
            <= max(rise.end_seconds, window.seconds[-1] if rise.end_seconds >= self.floor.grid[-1] else 0)
        )
        if not recent.any() or self.floor.tooth_height or rise.shape == "stepwise":
            level = float(np.interp(rise.end_seconds, self.floor.grid, self.floor.fit))
            if rise.seconds > limits.NOTABLE_SHARE * window.span or not recent.any():
                return level
        return median(window.values[recent] + rise.rate * (rise.end_seconds - window.seconds[recent]))

    @cached_property
    def is_lasting(self) -> bool:
        """Whether the rise is longer than a last phase, such as saving results."""
        rise, clues, level = self.rise, self.clues, float(self.window.values[-1])
        if not rise or rise.seconds >= limits.LASTING_SHARE * self.window.span:
            return rise is not None
        if clues.killed or (clues.running and clues.limit and level + rise.amount > clues.limit):
            return rise.seconds >= limits.JUMP_SECONDS
        large = rise.amount >= min(limits.NOTABLE_SHARE * level, limits.LARGE_BYTES[1])
        least, most, completed = limits.LASTING_SECONDS
        needed = np.clip(limits.NOTABLE_SHARE * self.window.span, least, most)
        return large and bool(rise.seconds >= (completed if clues.completed else needed))

    @cached_property
    def was_given_back_before(self) -> bool:
        """Whether a rise about as large and as long as the last one was released earlier."""
        if not (rise := self.rise):
            return False
        earlier = self.window[: int(self.window.seconds.searchsorted(rise.onset_seconds)) + 1]
        above = earlier.values - (self.level_after(rise) - rise.amount)
        high_seconds = np.diff(earlier.seconds)[above[:-1] > rise.amount / limits.TEETH].sum()
        return bool(limits.ALIKE * above.max() > rise.amount and limits.TEETH * high_seconds > rise.seconds)

    def stays_level(self, extreme: np.ufunc) -> bool:
        """Whether the troughs, or the peaks, plainly take no part in the rise."""
        if not (rise := self.rise):
            return False
        times = np.linspace(
            max(rise.onset_seconds, self.started_seconds), rise.end_seconds, 6, endpoint=False
        )
        starts = np.unique(self.window.seconds.searchsorted(times))
        series = self.window.lows if extreme is np.minimum else self.window.values
        line = slope(self.window.seconds[starts], extreme.reduceat(series, starts))
        return abs(line.rate) + line.error < limits.ALIKE * limits.RESTING * rise.amount / rise.seconds

    @cached_property
    def episodes(self) -> list[Episode]:
        found = [] if self.is_flat else episodes_in(self.floor, self.scale, self.started_seconds)
        loaded = self.window.clock(self.clues.loaded_seconds)
        return [
            each for each in found if each.released or each.end_seconds - each.working_seconds / 4 > loaded
        ]

    @cached_property
    def ended_episodes(self) -> list[Episode]:
        over = self.window.seconds[-1] - limits.RATE_MARGIN * self.window.span
        return [each for each in self.episodes if each.released or each.end_seconds <= over]

    @cached_property
    def recent(self) -> Slope:
        return Slope(0.0, 0.0) if self.is_flat else recent_slope(self.floor)

    @cached_property
    def jump(self) -> Jump | None:
        """The last rise of a killed job, if it was sudden. It may have come after the last sample."""
        t, y, end = self.window.seconds, self.window.values, self.window.seconds[-1]
        if not self.clues.killed or self.clues.refusal or len(t) < limits.RISE_POINTS:
            return None
        interval = median(np.diff(t[-limits.RISE_POINTS :]))
        reach = max(
            min(limits.JUMP_SECONDS, limits.LASTING_SHARE * self.window.span), limits.TEETH * interval
        )
        before = max(0, int(t.searchsorted(end - reach, "right")) - 1)
        level, top = median(y[max(0, before - 2) : before + 1]), float(y[before:].max())
        if self.clues.limit and top < limits.NEAR_LIMIT * self.clues.limit:
            top = self.clues.limit
        earlier = float(np.interp(t[before] - reach, t, y))
        if top - level < max(limits.LEAST_SHARES[1] * top, (level - earlier) / limits.NOTABLE_SHARE):
            return None
        near = limits.NOTABLE_SHARE * (top - level)
        start = int(np.flatnonzero(y <= level + near)[-1])
        away = np.flatnonzero(np.abs(y[:before] - level) > max(near, limits.NOTABLE_SHARE * level))
        since = t[away[-1] + 1] if len(away) else t[0]
        unseen = interval * (y[-1] < limits.NEAR_LIMIT * top or start == len(t) - 1)
        return Jump(
            level, float(t[start] - since), self.window.wall(t[start]), float(end - t[start] + unseen)
        )
