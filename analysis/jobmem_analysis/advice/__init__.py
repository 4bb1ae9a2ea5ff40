"""What to try, and what to ask for."""
