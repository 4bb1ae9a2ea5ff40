"""Run rules over stored history, as Prometheus would have run them at the time."""

import numpy as np

from jobmem_grafana.rules.lasting_growth import recording_rules
from tests.support.prometheus import Series, prometheus

MOST_POINTS = 10_000
"""Prometheus refuses a range query of more than 11,000."""


def history(server, expression, start, end, step):
    """Each series of the expression, as (labels, times, values)."""
    found = {}
    for first in range(start, end + 1, step * MOST_POINTS):
        last = min(end, first + step * (MOST_POINTS - 1))
        for row in server.query(expression, start=first, end=last, step=step):
            row["metric"].pop("__name__", None)
            found.setdefault(frozenset(row["metric"].items()), []).extend(row["values"])
    return [(dict(labels), *np.array(points, float).T) for labels, points in found.items()]


def backfill_with_rules(folder, series, config, start, end):
    """Fill `folder` with the series and their recording rules, and return what the rules recorded.

    Each rule reads the one before, so each takes a pass of its own.
    """
    recorded = []
    for rule in recording_rules(config):
        with prometheus(folder, backfill=series) as server:
            results = history(server, rule["expr"], start, end, config.interval)
        series = [Series(rule["record"], *result) for result in results]
        recorded += series
    with prometheus(folder, backfill=series):
        return recorded
