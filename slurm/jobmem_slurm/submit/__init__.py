"""What runs on the submitting host: sbatch and submitit."""
