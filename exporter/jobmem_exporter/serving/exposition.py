"""The catalogue's metrics as Prometheus text."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from prometheus_client import metrics_core
from prometheus_client.exposition import generate_latest

from jobmem_exporter.base.catalogue import METRICS, Metric

Labels = tuple[str, ...]


class _Family(NamedTuple):
    family: metrics_core.Metric

    def collect(self) -> list[metrics_core.Metric]:
        return [self.family]


def _family(metric: Metric, series: Mapping[Labels, float]) -> metrics_core.Metric:
    name = metric.name.removesuffix("_total") if metric.type == "counter" else metric.name
    family = metrics_core.Metric(name, metric.help, metric.type)
    for labels, value in series.items():
        family.add_sample(metric.name, dict(zip(metric.labels, labels, strict=True)), value)
    return family


def _lines(metric: Metric, series: list[Labels]) -> list[str]:
    """HELP, TYPE, then each series up to its value."""
    text = generate_latest(_Family(_family(metric, dict.fromkeys(series, 0)))).decode()
    return [line.removesuffix("0.0") for line in text.split("\n")[:-1]]


class Page:
    """Takes values, gives them once, and is then empty. Adding a series twice keeps the later value."""

    def __init__(self) -> None:
        self._values: dict[str, dict[Labels, float]] = defaultdict(dict)
        self._spelled: dict[str, dict[Labels, str]] = {}
        self._headings = {metric.name: "\n".join(_lines(metric, [])) for metric in METRICS}

    def add(self, metric: Metric, labels: Labels, value: float | None) -> None:
        """Labels come in the catalogue's order, users' text through `label`. Unknown values are left out."""
        if value is not None:
            self._values[metric.name][labels] = value

    def families(self) -> list[metrics_core.Metric]:
        values, self._values = self._values, defaultdict(dict)
        return [_family(metric, series) for metric in METRICS if (series := values.get(metric.name))]

    def render(self) -> bytes:
        """The text that prometheus-client would make of `families`.

        The library spells each series once, when it first appears. Left to do so at every scrape, it costs
        several times as much as reading the kernel.
        """
        values, self._values = self._values, defaultdict(dict)
        before, self._spelled = self._spelled, {}
        lines = []
        for metric in METRICS:
            if not (series := values.get(metric.name)):
                continue
            spelled = before.get(metric.name, {})
            if spelled.keys() != series.keys():
                new = [labels for labels in series if labels not in spelled]
                spelled.update(zip(new, _lines(metric, new)[2:], strict=True))
                spelled = {labels: spelled[labels] for labels in series}
            self._spelled[metric.name] = spelled
            lines.append(self._headings[metric.name])
            lines += [f"{spelled[labels]}{value}" for labels, value in series.items()]
        return "\n".join([*lines, ""]).encode()
