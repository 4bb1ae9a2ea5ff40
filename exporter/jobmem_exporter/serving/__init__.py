"""The daemon: from the jobs found to the /metrics page."""
