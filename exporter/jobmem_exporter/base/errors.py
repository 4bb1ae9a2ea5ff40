"""Errors a user can act on. Each message names the cause and what to do next."""


class JobmemError(Exception):
    """Base of every error that jobmem raises on purpose."""


class InputError(JobmemError):
    """An argument or a file that cannot be used as given."""


class NotFoundError(JobmemError):
    """No run, job or file goes by that name."""


class ServiceError(JobmemError):
    """Slurm or Prometheus is missing, unreachable, or refused the request."""
