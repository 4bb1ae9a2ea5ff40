"""A real exporter process, and its page as numbers."""

import subprocess
from contextlib import contextmanager

import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.support import JOBMEM


class Scrape:
    def __init__(self, text):
        self.text = text if isinstance(text, str) else text.decode()
        self.samples = [one for family in text_string_to_metric_families(self.text) for one in family.samples]
        assert len(self.series()) == len(self.samples), "a series appears twice"

    def series(self, **labels):
        return {(one.name, *sorted(one.labels.items())) for one in self.select(None, **labels)}

    def select(self, metric, **labels):
        return [
            one
            for one in self.samples
            if (metric is None or one.name == metric.name) and labels.items() <= one.labels.items()
        ]

    def value(self, metric, **labels):
        """Of the one series that matches, or None."""
        found = self.select(metric, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def labels(self, metric, **labels):
        return [one.labels for one in self.select(metric, **labels)]


class Exporter:
    def __init__(self, process):
        self.process = process
        first_line = process.stderr.readline()
        assert first_line.startswith("jobmem: serving "), first_line + process.stderr.read()
        self.url = first_line.split()[-1]

    def scrape(self):
        reply = requests.get(self.url, timeout=60)
        reply.raise_for_status()
        return Scrape(reply.text)

    def stop(self):
        """Returns the rest of its log."""
        self.process.terminate()
        log = self.process.stderr.read()
        assert self.process.wait() == 0, log
        return log


@contextmanager
def exporter(*prefix):
    command = [*prefix, JOBMEM, "exporter", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Exporter(process)
        finally:
            process.kill()
