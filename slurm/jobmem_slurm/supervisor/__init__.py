"""The process that starts the job, waits for it and ends as it did."""
