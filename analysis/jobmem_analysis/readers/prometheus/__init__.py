"""Runs from what a Prometheus-compatible server has stored."""

from jobmem_analysis.readers.prometheus.reading import check_server, read_accounting, read_prometheus

__all__ = ["check_server", "read_accounting", "read_prometheus"]
