"""What a fitted curve gains for good from each point to the next."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jobmem_analysis.changepoints.fit import Indices, median
from jobmem_analysis.model.columns import Floats

Flags = NDArray[np.bool_]

# Below this share of the mean pace, the curve is at rest.
RESTING = 0.2
# A curve that rests for more of the time than this grows in steps.
STEPWISE_REST = 0.4
# A jump is this many times the usual pace, for no more than this many points.
JUMP = 4.0
JUMP_POINTS = 4
# Gains between these multiples of the usual one belong to the growth, and not to a start-up or a rest.
ALIKE = (0.05, 2.0)
# Growth has short rests in it, so one like gain outweighs this many unlike ones.
LIKE_WEIGHT = 3


@dataclass(frozen=True)
class Gains:
    each: Floats
    jumps: Flags
    """Changes of phase and the sides of spikes. `each` has the usual gain in their place."""
    starts: Indices
    ends: Indices
    """Of the stretches that rise."""

    @property
    def stepwise(self) -> bool:
        return bool((self.ends - self.starts).sum() < (1 - STEPWISE_REST) * len(self.each))

    @property
    def lead_in(self) -> int:
        """How many points at the start come before the growth."""
        if self.stepwise:
            return int(self.starts[0])
        usual = median(self.each)
        alike = (self.each > ALIKE[0] * usual) & (self.each < ALIKE[1] * usual) & ~self.jumps
        # The onset leaves as many unlike gains behind it, and as few like ones, as it can.
        balance = np.cumsum(np.where(alike, -LIKE_WEIGHT, 1)[: len(alike) // 2])
        return int(balance.argmax()) + 1 if balance.max(initial=0) > 0 else 0


def runs(flags: Flags) -> tuple[Indices, Indices]:
    """Where each run of true flags starts, and where it has ended."""
    padded = np.zeros(len(flags) + 2, bool)
    padded[1:-1] = flags
    changes = (padded[1:] != padded[:-1]).nonzero()[0]
    return changes[::2], changes[1::2]


def lasting_gains(fit: Floats, steps: int) -> Gains:
    """A ramp without its jumps, if fewer than `steps` of them last."""
    each = fit[1:] - fit[:-1]
    usual = median(each)
    if usual <= 0:
        return kept_gains(fit)
    jumps = np.zeros(len(each), bool)
    ups, downs = (_mark_brief(jumps, side > JUMP * usual) for side in (each, -each))
    each[jumps] = usual
    if abs(ups - downs) >= steps or fit[-1] - fit[0] < each.sum() / 2:
        return kept_gains(fit)
    return _gains(each, jumps)


def kept_gains(fit: Floats) -> Gains:
    """Only what is never given back."""
    kept = np.minimum.accumulate(fit[::-1])[::-1]
    return _gains(kept[1:] - kept[:-1], np.zeros(len(fit) - 1, bool))


def _gains(each: Floats, jumps: Flags) -> Gains:
    return Gains(each, jumps, *runs(each > RESTING * each.sum() / len(each)))


def _mark_brief(jumps: Flags, steep: Flags) -> int:
    brief = [(start, end) for start, end in zip(*runs(steep), strict=True) if end - start <= JUMP_POINTS]
    for start, end in brief:
        jumps[start:end] = True
    return len(brief)
