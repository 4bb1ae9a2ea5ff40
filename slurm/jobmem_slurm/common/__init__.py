"""What a wrapped job's helper processes share, and pass to one another."""
