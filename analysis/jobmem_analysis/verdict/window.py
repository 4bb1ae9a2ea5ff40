"""Which part of a series is the work: no shutdown, no wait at the limit, no suspensions."""

import numpy as np

from jobmem_analysis.changepoints.fit import median
from jobmem_analysis.model.columns import Floats

# A shutdown may take the last quarter of a run, but memory that stays down for a tenth was released.
SHUTDOWN_SHARES = (0.25, 0.1, 0.03)
LINGER_SHARE = 0.1
# Held memory stops a little short of the limit, since the job's code stays in the cache.
NEAR_LIMIT = 0.9
PINNED_WITHIN = 0.01
# A gap is this many times the spacing around it. One that is a smaller share of the run changes nothing.
GAP_SPACINGS = 5
GAP_SHARE = 0.01


def before_shutdown(seconds: Floats, values: Floats, enough: float) -> int:
    """How many samples come before the final fall, if there is one."""
    span = seconds[-1] - seconds[0]
    for share in SHUTDOWN_SHARES:
        start = min(int(seconds.searchsorted(seconds[-1] - share * span)), len(values) - 3)
        peak = values[start:].max()
        drop = peak - values[-1]
        if drop < enough:
            break
        top = start + int(np.flatnonzero(values[start:] >= peak - drop / 100)[-1])
        lowest = np.minimum.accumulate(values[top:])
        # When it had made each tenth of the fall.
        passed = seconds[top + (-lowest).searchsorted(np.linspace(0, 0.9, 10) * drop - peak)]
        lingered = np.diff(passed[1:], append=seconds[-1]).max() > LINGER_SHARE * span
        if (values[top:] - lowest).max() <= drop / 10 and not lingered:
            while top and values[top - 1] > values[top] + enough:
                top -= 1
            return top + 1
    return len(values)


def before_pinned(values: Floats, limit: float) -> int:
    """How many samples come before it came to rest against the limit, if it did."""
    if values[-1] < NEAR_LIMIT * limit:
        return len(values)
    below = np.flatnonzero(values < values[-1] * (1 - PINNED_WITHIN))
    return min(int(below[-1]) + 2, len(values)) if len(below) else len(values)


def working_seconds(seconds: Floats, values: Floats) -> Floats:
    """The clock without the gaps over which the series stood still. Where it went on, so does the clock."""
    spacing = np.diff(seconds)
    for gap in np.flatnonzero(spacing > GAP_SHARE * (seconds[-1] - seconds[0])):
        usual = median(spacing[max(0, gap - 5) : gap + 6])
        if spacing[gap] > GAP_SPACINGS * usual and _stood_still(seconds, values, int(gap) + 1):
            spacing[gap] = usual
    return np.cumsum(np.concatenate([seconds[:1], spacing]))


def _stood_still(seconds: Floats, values: Floats, resumed: int) -> bool:
    """Compares the change across the gap with the change over the stretch next to it."""
    width = max(1, min(len(values) // 8, resumed // 2, len(values) - resumed))

    def stretch(start: int) -> Floats:
        part = slice(max(start, 0), max(start + width, 1))
        return np.array([seconds[part].mean(), values[part].mean()])

    before, after = stretch(resumed - width), stretch(resumed)
    beside = before - stretch(resumed - 2 * width)
    if len(values) - resumed >= 2 * width:
        beside = stretch(min(resumed + 3 * width, len(values)) - width) - after
    elapsed, change = after - before
    gap = seconds[resumed] - seconds[resumed - 1]
    return bool(abs(change) * beside[0] <= abs(beside[1]) * (elapsed - gap / 2))
