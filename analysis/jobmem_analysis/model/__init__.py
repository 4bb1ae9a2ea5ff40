"""A run and its diagnosis, as plain data. It imports no reader and no report."""
