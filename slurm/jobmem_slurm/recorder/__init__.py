"""The process that measures the job and writes its recording."""
