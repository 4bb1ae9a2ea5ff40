"""Seeded synthetic jobs of known behaviour, from half a minute to a week long.

A family maps `u`, the share of the run gone by, to memory as a multiple of the job's base. It returns
that and, for a leak of constant rate, the gain over one whole run.
"""

from dataclasses import dataclass

import numpy as np

from jobmem_exporter.base.units import MIB


@dataclass(frozen=True)
class Job:
    seconds: np.ndarray
    values: np.ndarray
    rate: float | None
    limit_bytes: float | None = None


def _spread(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _cycles(u, rng, low, high):
    """A count of cycles that each last somewhat more or less than the mean."""
    count = _spread(rng, low, high)
    ends = np.cumsum(rng.uniform(0.8, 1.2, int(count * 1.3) + 3)) / count
    return np.interp(u, np.append(0, ends), np.arange(len(ends) + 1))


def flat(u, rng):
    return 0 * u, None


def sawtooth(u, rng):
    return _spread(rng, 0.05, 2) * (_cycles(u, rng, 6, 60) % 1), None


def spikes(u, rng):
    return _spread(rng, 0.05, 1) * (_cycles(u, rng, 3, 30) % 1 > rng.uniform(0.7, 0.95)), None


def dips(u, rng):
    return -rng.uniform(0.05, 0.4) * (_cycles(u, rng, 3, 30) % 1 > rng.uniform(0.8, 0.95)), None


def phases(u, rng):
    starts = rng.uniform(0.1, 0.97, rng.integers(1, 4))
    return sum(
        rng.uniform(-0.2, 0.8) * np.clip((u - at) / rng.uniform(0.001, 0.02), 0, 1) for at in starts
    ), None


def wander(u, rng):
    """A queue that fills and drains at random."""
    walk = np.cumsum(rng.normal(size=1000)) * rng.uniform(0.08, 0.3)
    return _spread(rng, 0.03, 0.5) * np.interp(u, np.linspace(0, 1, 1000), np.abs(walk % 2 - 1)), None


def random_walk(u, rng):
    walk = np.cumsum(rng.normal(size=1000)) / 1000**0.5
    return _spread(rng, 0.01, 0.1) * np.interp(u, np.linspace(0, 1, 1000), walk), None


def parallel_build(u, rng):
    slots = (_cycles(u, rng, 8, 60) for _ in range(rng.integers(2, 9)))
    return sum(slot % 1 * rng.lognormal(0, 0.5, 100)[slot.astype(int)] for slot in slots), None


def growing_heap(u, rng):
    """A collector that lets more garbage gather as it goes, above a level floor."""
    return (_cycles(u, rng, 8, 40) % 1) * np.minimum(0.3 + u / rng.uniform(0.2, 1), 1.3), None


def records(u, rng):
    """A buffer that grows to the largest batch so far."""
    return 0.1 * np.maximum.accumulate(rng.normal(size=2000))[(u * 1999).astype(int)] + 0.3, None


def queue_fills(u, rng):
    return _spread(rng, 0.3, 5) * np.minimum(u / rng.uniform(0.35, 0.8), 1), None


def fills_under_spikes(u, rng):
    fill = queue_fills(u, rng)[0]
    high = _cycles(u, rng, 5, 40) % 1 > rng.uniform(0.6, 0.9)
    return fill + fill.max() * _spread(rng, 0.1, 1.5) * high, None


def warm_up(u, rng):
    return _spread(rng, 0.05, 2) * (1 - np.exp(-u / rng.uniform(0.05, 0.35))), None


def released(u, rng):
    start, end = rng.uniform(0.1, 0.3), rng.uniform(0.6, 0.8)
    return _spread(rng, 0.3, 3) * np.maximum(u - start, 0) / (end - start) * (u < end), None


def steady(u, rng):
    gain = _spread(rng, 0.08, 10)
    return gain * u, gain


def uneven_pace(u, rng):
    """A steady leak on a machine whose load comes and goes."""
    pace = rng.uniform(0.35, 1.3, rng.integers(3, 12))
    done = np.append(0, np.cumsum(pace)) / pace.sum()
    return _spread(rng, 0.1, 10) * np.interp(u, np.linspace(0, 1, len(done)), done), None


def late(u, rng):
    gain = _spread(rng, 0.4, 10)
    return gain * np.maximum(u - rng.uniform(0.2, 0.75), 0), gain


def staircase(u, rng):
    count, gain = rng.uniform(6, 25), _spread(rng, 0.1, 5)
    return gain / count * np.floor(u * count), gain


def irregular_steps(u, rng):
    count = rng.integers(12, 60)
    return _spread(rng, 0.2, 5) / count * np.sort(rng.random(count)).searchsorted(u), None


def accelerating(u, rng):
    return _spread(rng, 0.2, 10) * u ** rng.uniform(1.7, 3), None


def _leak_with(family):
    def combined(u, rng):
        other = family(u, rng)[0]
        gain = max(0.1, np.ptp(other) * _spread(rng, 1, 6))
        return other + gain * u, gain

    return combined


def after_warm_up(u, rng):
    gain = _spread(rng, 0.1, 2)
    return gain * (u + _spread(rng, 0.3, 3) * (1 - np.exp(-u / rng.uniform(0.03, 0.12)))), gain


def ends_in_a_phase(u, rng):
    """A leak, then a brief last phase at another level."""
    gain, end = _spread(rng, 0.3, 10), rng.uniform(0.93, 0.98)
    return gain * (np.minimum(u, end) + rng.uniform(-0.5, 0.5) * (u > end)), gain


NO_LEAK = ("stable", "levelled-off", "inconclusive")
FAMILIES = {
    **{family.__name__: (family, ("stable",)) for family in (flat, sawtooth, spikes, dips, phases)},
    **{
        family.__name__: (family, NO_LEAK)
        for family in (wander, random_walk, parallel_build, growing_heap, records, warm_up)
    },
    **{
        family.__name__: (family, ("levelled-off",)) for family in (queue_fills, fills_under_spikes, released)
    },
    **{
        family.__name__: (family, ("leak",))
        for family in (steady, uneven_pace, late, staircase, irregular_steps, accelerating, after_warm_up)
    },
    "ends_in_a_phase": (ends_in_a_phase, ("leak",)),
    **{
        f"leak_with_{family.__name__}": (_leak_with(family), ("leak",))
        for family in (sawtooth, spikes, dips, phases, wander)
    },
}


def make_job(family, seed):
    """One job, with a start-up, noise, and perhaps a gap, a suspension or a shutdown."""
    rng = np.random.default_rng(seed)
    span, base = _spread(rng, 40, 7 * 86400), _spread(rng, 200, 30_000) * MIB
    seconds = np.arange(0, span, max(0.5, span / _spread(rng, 150, 6000)))
    seconds[1:] += rng.uniform(-0.1, 0.1, len(seconds) - 1) * seconds[1]
    startup = min(_spread(rng, 1, 60), span / 5)
    extra, gain = family(np.clip((seconds - startup) / (span - startup), 0, 1), rng)
    noise = rng.normal(size=len(seconds)) * rng.choice([0, 0.001, 0.003, 0.01])
    values = base * (1 + extra + noise) * np.minimum((seconds + 0.01) / startup, 1) ** rng.uniform(0.4, 1)
    mishap, at, length = rng.integers(6), rng.uniform(0.2, 0.7) * span, rng.uniform(0.03, 0.15) * span
    if mishap == 0:
        values[(seconds > at) & (seconds < at + length)] = np.nan
    elif mishap == 1:
        seconds[seconds > at] += 4 * length
    elif mishap == 2:
        values *= np.minimum((seconds[-1] - seconds) / (length / 3), 1)
    return Job(seconds, values, gain and gain * base / (span - startup))


# Each maps the share of the rise gone by to the share of the headroom used, and says whether it is a leak.
KILLED_FAMILIES = {
    "ramp": (lambda u, rng: u, True),
    "accelerating ramp": (lambda u, rng: u ** rng.uniform(1.5, 2.5), True),
    "ramp of uneven pace": (lambda u, rng: (done := uneven_pace(u, rng)[0]) / done[-1], True),
    "ramp, then pinned": (lambda u, rng: np.minimum(u / rng.uniform(0.8, 0.95), 1), True),
    "staircase": (lambda u, rng: np.floor(u * (count := rng.integers(5, 20))) / count, True),
    "ramp under teeth": (
        lambda u, rng: u + 0.1 * ((_cycles(u, rng, 5, 30) % 1) - 1) * (u > 0) * (u < 1),
        True,
    ),
    "one jump": (lambda u, rng: 1.0 * (u == 1), False),
    "two phases": (lambda u, rng: 0.5 * (u > 0.3) + 0.5 * (u == 1), False),
}


def make_killed_job(family, seed):
    """An hour to a week long, level at 10 to 95% of its limit until a rise of ten samples or more."""
    rng = np.random.default_rng(seed)
    span, limit_bytes = _spread(rng, 3600, 7 * 86400), _spread(rng, 1000, 500_000) * MIB
    share = rng.choice([rng.uniform(0.01, 1), _spread(rng, 0.01, 0.2)])
    seconds = np.linspace(0, span, max(round(_spread(rng, 100, 10_000)), int(10 / share) + 2))
    base = rng.uniform(0.1, 0.95)
    used = family(np.clip((seconds / span - 1) / share + 1, 0, 1), rng)
    noise = rng.normal(size=len(seconds)) * rng.choice([0, 0.001, 0.003]) * base
    values = np.minimum(base + (1 - base) * used + noise, 1) * np.minimum((seconds + 1) / 30, 1)
    return Job(seconds, values * limit_bytes, None, limit_bytes)
