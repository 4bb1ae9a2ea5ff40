"""Reports for a terminal or a log."""
