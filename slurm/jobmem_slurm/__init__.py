"""Wrap a job: the supervisor, its recorder and inspector, sbatch and submitit."""
