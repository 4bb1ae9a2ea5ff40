"""jobmem's own recordings."""
