"""`jobmem trace`: memray in every Python process of a command, which memray alone does only for forks."""
