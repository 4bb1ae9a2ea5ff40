"""How a job that was killed for memory reached its limit."""

import numpy as np

from jobmem_analysis.model.growth import Jump
from jobmem_analysis.series import thresholds as limits
from jobmem_analysis.series.fit import median
from jobmem_analysis.series.floor import Floor, stretches
from jobmem_analysis.series.window import Window

# A rise into the limit that is quicker than this is a jump.
JUMP_SECONDS = 30.0
# A jump or a step adds at least this share of the limit.
_LEAST_STEP_SHARE = 0.05
# Before a jump, memory was level if it stayed within this share of the jump, or of the level.
_LEVEL_SHARE = 0.1


def final_jump(window: Window, limit: int | None, within_seconds: float = 0.0) -> Jump | None:
    """Returns a killed job's last rise, if that was sudden. It may have come after the last sample.

    `within_seconds` is how long it is known to have taken, on a machine that held it up.
    """
    t, y = window.seconds, window.values
    if len(t) < limits.RISE_POINTS:
        return None
    interval = median(np.diff(t[-limits.RISE_POINTS :]))
    sudden = max(min(JUMP_SECONDS, limits.LASTING_SHARE * window.span), limits.NEAR_SAMPLES * interval)
    reach = max(sudden, within_seconds + limits.NEAR_SAMPLES * interval * bool(within_seconds))
    before = max(0, int(t.searchsorted(t[-1] - reach, "right")) - 1)
    level, top = median(y[: before + 1][-limits.NEAR_SAMPLES :]), float(y[before:].max())
    unseen = limit is not None and top < limits.NEAR_LIMIT * limit
    top = limit if limit and unseen else top
    near = _LEVEL_SHARE * (top - level)
    if top - level <= _LEAST_STEP_SHARE * top or level - np.interp(t[before] - sudden, t, y) > near:
        return None
    start = int(np.flatnonzero(y <= level + near)[-1])
    away = np.flatnonzero(np.abs(y[:before] - level) > max(near, _LEVEL_SHARE * level))
    since = t[away[-1] + 1] if len(away) else t[0]
    seconds = t[-1] - t[start] + interval * (unseen or start == len(t) - 1)
    if unseen and start == len(t) - 1:  # All that the samples show came before it.
        level = float(y[-1])
    return Jump(level, float(t[start] - since), window.wall(t[start]), float(seconds))


def like_steps(floor: Floor, started_seconds: float, limit: int | None) -> int:
    """Counts the lasting steps of about one size up to the limit. The last may not have been sampled."""
    top = max(limit or 0, floor.window.values[-1])
    gains = np.diff(np.append(floor.fit[floor.grid >= started_seconds], top))
    steps = np.array([gains[step].sum() for step in stretches(gains > floor.least)] or [0])
    if gains.min(initial=0) < -steps.max() / 2:
        return 0
    return int(np.count_nonzero(steps > max(steps.max() / 2, _LEAST_STEP_SHARE * top)))
