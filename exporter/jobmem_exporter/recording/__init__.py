"""The recording format, and the folder that holds recordings."""
