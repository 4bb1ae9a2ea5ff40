"""From whatever a user names to a `Run`."""
