"""Every job that Prometheus has seen, diagnosed and ranked."""
