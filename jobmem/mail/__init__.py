"""Mail to the owners of jobs that were killed for memory."""
