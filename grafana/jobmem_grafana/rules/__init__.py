"""Prometheus's recording rules and alerts."""
