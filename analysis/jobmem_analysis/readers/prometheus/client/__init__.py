"""Asking a Prometheus-compatible server for samples, whatever they are of."""
