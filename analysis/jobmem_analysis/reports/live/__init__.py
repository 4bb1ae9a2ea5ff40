"""A running job as it is now, for `jobmem watch`."""
