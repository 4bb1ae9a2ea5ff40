"""The outcomes that `compare` should give on the corpus's leaks and their fixed twins."""

import jobmem
from tests.support.traces import cut, run_of, twins


def trials(leak, fixed):
    """A name, the runs before and after, and the right outcome."""
    faulty, healthy = (leak.seconds, leak.values), (fixed.seconds, fixed.values)
    yield "leak, then its twin", faulty, healthy, "fixed"
    yield "twin, then the leak", healthy, faulty, "worse"
    yield "leak, then a shorter twin", faulty, cut(*healthy), "fixed"
    yield "leak, then itself, shorter", faulty, cut(*faulty, 0.9), "unchanged"
    yield "leak, then itself at a third of the pace", faulty, (3 * leak.seconds, leak.values), "reduced"


def wrong_outcomes():
    wrong = {}
    for leak, fixed in twins():
        for name, before, after, right in trials(leak, fixed):
            outcome = jobmem.compare(run_of(*before), run_of(*after)).outcome
            wrong.setdefault(name, []).extend([f"{leak.name} ({outcome})"] * (outcome != right))
    return wrong
