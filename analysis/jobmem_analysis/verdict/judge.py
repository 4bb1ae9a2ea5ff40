"""`judge`: whether one series leaks, levelled off or is stable."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from jobmem_analysis.changepoints.fit import median
from jobmem_analysis.model.columns import Floats
from jobmem_analysis.model.growth import Growth
from jobmem_analysis.verdict.episodes import is_aftermath
from jobmem_analysis.verdict.floor import is_climbing
from jobmem_analysis.verdict.reading import Reading, read
from jobmem_analysis.verdict.rising_end import Trend
from jobmem_analysis.verdict.scale import BYTES, Scale
from jobmem_analysis.verdict.series import BINS
from jobmem_analysis.verdict.window import before_pinned, before_shutdown, working_seconds
from jobmem_exporter.base.text import counted
from jobmem_exporter.base.units import duration

# Less than this is all start-up.
LEAST_SECONDS = 8.0
LEAST_SAMPLES = 10
# Fading growth leaves the verdict open while this last share of the run still gains half of what matters.
OPEN_SHARE = 0.2
# A rise has stopped only if this share of the run came after it.
REST_SHARE = 0.05
# The end of a long run is judged again by itself, if it stands this far above all that came before.
# Growth found there must have lasted longer than the saving of results does.
ENDGAME_SHARE = 0.15
ENDGAME_RISE = 1.25
ENDGAME_SECONDS = 600.0

CLIMBING = "Each cycle ended higher than the last, but there were few. A run twice as long would settle it."
RISING = "It was rising at the end, but too briefly or unevenly to call. A longer run would settle it."
FADING = "It is still growing, but ever more slowly. A run twice as long would show whether it stops."
REPEATED = (
    "It is growing, but gave a like rise back once before. A longer run would show whether that recurs."
)


def judge(
    seconds: ArrayLike,
    values: ArrayLike,
    scale: Scale = BYTES,
    *,
    floor: ArrayLike | None = None,
    killed_at: float | None = None,
    exit_seconds: float | None = None,
) -> Growth:
    """Judge a series that is in time order. NaN is a missing sample.

    `floor` is the least value in each sample's interval. `killed_at` is the limit, if the job was
    killed for reaching it: the time that it spent pinned there is then no sign of a bound. Nor is the time
    from `exit_seconds` on, when it had stopped working.
    """
    t, y = np.asarray(seconds, float), np.asarray(values, float)
    lows = y if floor is None else np.fmin(np.asarray(floor, float), y)
    known = np.flatnonzero(np.isfinite(t + y))
    known = known[np.diff(t[known], append=np.inf) > 0]
    t, y, lows = t[known], y[known], lows[known]
    if len(t) < LEAST_SAMPLES or t[-1] - t[0] < LEAST_SECONDS:
        return _too_little(t, y)
    enough = scale.enough(median(y), t[-1] - t[0])
    count = before_shutdown(t, y, enough)
    if killed_at and (free := before_pinned(y[:count], killed_at)) >= LEAST_SAMPLES:
        growth = _judge_work(t[:free], y[:free], lows[:free], scale, enough)
        if growth.verdict == "leak":
            return growth
    growth = _judge_work(t[:count], y[:count], lows[:count], scale, enough)
    if exit_seconds and growth.verdict != "leak":
        working = t <= exit_seconds
        work = judge(t[working], y[working], scale, floor=lows[working])
        if work.verdict == "leak":
            return work
    return growth


def _judge_work(t: Floats, y: Floats, lows: Floats, scale: Scale, enough: float) -> Growth:
    if len(t) < LEAST_SAMPLES // 2:
        return _too_little(t, y)
    started = t.searchsorted(t[0] + (t[-1] - t[0]) / BINS)
    if y[started:].max() - lows[started:].min() < enough:
        return Growth("stable", float(t[-1]), level=float(y[-1]))
    clock = working_seconds(t, y)
    growth = _growth(read(clock, y, lows, scale, enough), clock, t, scale)
    late = int(clock.searchsorted(clock[-1] - ENDGAME_SHARE * (clock[-1] - clock[0])))
    if (
        growth.verdict != "leak"
        and t[-1] - t[late] > ENDGAME_SECONDS
        and y[-1] > ENDGAME_RISE * y[:late].max()
    ):
        end = _judge_work(t[late:], y[late:], lows[late:], scale, enough)
        if end.verdict == "leak" and t[-1] - (end.onset_seconds or 0) > ENDGAME_SECONDS:
            return replace(end, from_start=False, episodes=growth.episodes)
    return growth


def _growth(reading: Reading, clock: Floats, t: Floats, scale: Scale) -> Growth:
    def wall(working: float) -> float:
        return float(np.interp(working, clock, t))

    curve, trend, episodes = reading.level, reading.trend, reading.episodes
    if trend and any(is_aftermath(trend, episode, curve) for episode in episodes):
        trend = None
    leak = trend if trend and not trend.fading and not reading.repeated else None
    over_by = leak.onset_seconds if leak else clock[-1] - REST_SHARE * (clock[-1] - clock[0])
    rising = any(not episode.released and episode.end_seconds > over_by for episode in episodes)
    episodes = [episode for episode in episodes if episode.released or episode.end_seconds <= over_by]
    growth = Growth(
        "stable",
        float(t[-1]),
        level=reading.end_value,
        episodes=tuple(
            replace(episode, start_seconds=wall(episode.start_seconds), end_seconds=wall(episode.end_seconds))
            for episode in episodes
        ),
        breaks_seconds=tuple(t[reading.starts[curve.edges[1:-1]]].tolist()),
    )
    if leak:
        return replace(
            growth,
            verdict="leak",
            onset_seconds=wall(leak.onset_seconds),
            rate_per_second=leak.rate,
            rate_range=leak.rate_range,
            shape=leak.shape,
            amount=leak.amount,
            swing=reading.swing,
            from_start=leak.from_start,
        )
    if reason := _doubt(reading, trend, scale) or (rising and RISING):
        return replace(growth, verdict="inconclusive", reason=reason)
    return growth.without_leak(growth.episodes)


def _doubt(reading: Reading, trend: Trend | None, scale: Scale) -> str | None:
    seconds, fit = reading.level.seconds, reading.level.fit
    span = seconds[-1] - seconds[0]
    lately = fit[-1] - np.interp(seconds[-1] - OPEN_SHARE * span, seconds, fit)
    if trend and lately >= scale.enough(reading.end_value, span) / 2:
        return REPEATED if reading.repeated else FADING
    if is_climbing(reading.teeth, seconds[-1], scale.enough(reading.end_value, span)):
        return CLIMBING
    return None


def _too_little(seconds: Floats, values: Floats) -> Growth:
    if not len(seconds):
        return Growth("inconclusive", 0.0, "There are no samples to judge.")
    span = float(seconds[-1] - seconds[0])
    reason = (
        f"It was watched for only {duration(span)}, too short to tell growth from start-up. "
        "Run it for 30 s or more."
        if span < LEAST_SECONDS
        else f"It has only {counted(len(seconds), 'sample')} in {duration(span)}, and a verdict needs "
        f"{LEAST_SAMPLES}. Sample more often, or run it for longer."
    )
    return Growth("inconclusive", float(seconds[-1]), reason, level=float(values[-1]))
