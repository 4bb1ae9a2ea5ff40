"""`judge`: whether one series leaks, levelled off or is stable."""

from dataclasses import replace

import numpy as np

from jobmem_analysis.model.columns import Floats
from jobmem_analysis.model.growth import Episode, Growth
from jobmem_analysis.verdict import rules
from jobmem_analysis.verdict import thresholds as limits
from jobmem_analysis.verdict.clues import Clues
from jobmem_analysis.verdict.evidence import Evidence
from jobmem_analysis.verdict.rises import Rise
from jobmem_analysis.verdict.window import work_window


def judge(
    seconds: Floats, values: Floats, scale: limits.Scale, clues: Clues, lows: Floats | None = None
) -> Growth:
    """The series is in time order, and NaN is a missing sample. `lows` is the least in each interval."""
    scale = scale.under(clues.limit)
    window = work_window(seconds, values, values if lows is None else lows, scale, clues)
    seen = Evidence(window, scale, clues)
    rule, ruling = next(
        (rule, ruling) for rule in (*rules.RULES, rules.UNEXPLAINED) if (ruling := rule.test(seen))
    )
    growth = Growth(
        rule.verdict,
        float(window.wall_seconds[-1]) if len(window.seconds) else 0.0,
        ruling.reason,
        level=float(window.values[-1]) if len(window.seconds) else None,
        rule=rule.name,
        mechanism=rule.mechanism,
        jump=seen.jump if len(window.seconds) else None,
    )
    if not window.can_be_judged:
        return growth
    if not seen.is_flat:
        floor = seen.floor
        before = ruling.rise.onset_seconds if ruling.rise else np.inf
        ended = (each for each in seen.ended_episodes if each.released or each.end_seconds <= before)
        growth = replace(
            growth,
            episodes=() if rule.verdict == "stable" else tuple(_on_the_wall(seen, each) for each in ended),
            breaks_seconds=tuple(map(window.wall, floor.seconds[floor.edges[1:-1]])),
            first_level=float(np.interp(seen.started_seconds, floor.grid, floor.fit)),
        )
    if ruling.rise:
        return _with_rise(growth, seen, ruling.rise)
    if rule.verdict == "stable":
        return replace(growth, least_visible_rate_per_second=_least_visible_rate(seen))
    if growth.episodes:
        main = growth.largest_episode
        rate = main.amount / main.working_seconds
        return replace(
            growth,
            onset_seconds=main.start_seconds,
            until_seconds=main.end_seconds,
            rate_per_second=rate,
            amount=main.amount,
        )
    return growth


def _on_the_wall(seen: Evidence, episode: Episode) -> Episode:
    wall = seen.window.wall
    return replace(episode, start_seconds=wall(episode.start_seconds), end_seconds=wall(episode.end_seconds))


def _with_rise(growth: Growth, seen: Evidence, rise: Rise) -> Growth:
    window = seen.window
    stopped = growth.rule == "each-epoch"
    end = rise.end_seconds if stopped else float(window.seconds[-1])
    level = seen.level_after(rise) + rise.rate * (end - rise.end_seconds)
    recent = (window.seconds >= (rise.onset_seconds + end) / 2) & (window.seconds <= end)
    above = window.values[recent] - (level + rise.rate * (window.seconds[recent] - end))
    # Growth within a step gives nothing back, and is no swing.
    given_back = window.values[recent] - np.minimum.accumulate(window.lows[recent][::-1])[::-1]
    swing = max(np.minimum(above, given_back).max(initial=0), above[-1:].max(initial=0))
    return replace(
        growth,
        onset_seconds=window.wall(rise.onset_seconds),
        until_seconds=window.wall(end),
        rate_per_second=rise.rate,
        rate_range=rise.rate_range,
        shape=rise.shape,
        amount=rise.amount,
        level=level,
        swing=float(swing),
        from_start=bool(rise.onset_seconds <= seen.started_seconds + limits.RATE_MARGIN * window.span),
    )


def _least_visible_rate(seen: Evidence) -> float:
    span = seen.window.span
    if seen.is_flat:
        return seen.enough / span
    working = span - (seen.started_seconds - seen.window.seconds[0])
    # The error is that of the second half's slope, and the whole run's is about a third of it.
    noisy = seen.recent.margin(limits.CHANCE) / 3
    hidden = max(seen.enough, limits.RESTING * seen.floor.tooth_height) / working
    return float(max(hidden, noisy if np.isfinite(noisy) else seen.floor.tooth_height / working))
