"""From the kernel's counters to one `Sample` of a job."""
