"""Which jobs are on this node, and whose they are."""
