"""Verdicts on the corpus, as recorded and distorted, beside three simple rules."""

import numpy as np
from scipy import stats

from tests.support.traces import DISTORTIONS, corpus, cut, diagnosed


def mann_kendall(seconds, values):
    """A rising trend at p < 0.05."""
    return stats.kendalltau(seconds, values, alternative="greater").pvalue < 0.05


def straight_line(seconds, values):
    """A rising line with an R² of at least 0.8."""
    return np.ptp(values) > 0 and stats.linregress(seconds, values).rvalue >= 0.8**0.5


def last_third(seconds, values):
    """The line through the last third gains 2% of its level."""
    late = seconds >= seconds[-1] - (seconds[-1] - seconds[0]) / 3
    gain = np.polyfit(seconds[late], values[late], 1)[0] * np.ptp(seconds[late])
    return gain >= 0.02 * values[late].mean()


RULES = {
    "jobmem": lambda seconds, values: diagnosed(seconds, values).verdict == "leak",
    "Mann-Kendall": mann_kendall,
    "R²": straight_line,
    "last third": last_third,
}


def main():
    traces = corpus()
    trials = [("as recorded", traces, lambda *series: series, 41)]
    trials += [(name, traces, distort, 40) for name, distort in DISTORTIONS.items()]
    trials += [("leaks cut at 80%", [trace for trace in traces if trace.leaks], cut, 13)]
    print(f"{'Right verdicts':24}{'of':>4}{'target':>8}" + "".join(f"{name:>14}" for name in RULES))
    for name, chosen, distort, target in trials:
        wrong = {
            rule_name: [
                trace.name for trace in chosen if rule(*distort(trace.seconds, trace.values)) != trace.leaks
            ]
            for rule_name, rule in RULES.items()
        }
        scores = "".join(f"{len(chosen) - len(names):14}" for names in wrong.values())
        print(f"{name:24}{len(chosen):4}{target:8}{scores}  {', '.join(wrong['jobmem'])}".rstrip())


if __name__ == "__main__":
    main()
