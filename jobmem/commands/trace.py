import sys

import click

from jobmem.tracing.trace import findings, run_traced


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("job", metavar="-- COMMAND...", nargs=-1, required=True)
def command(job: tuple[str, ...]) -> None:
    """Find the lines of Python behind a native leak, with memray.

    It traces every Python process that COMMAND starts, which slows them, so use a short run. memray must
    be installed for the job's Python. Its captures go to a new folder in the current one.
    """
    status, folder = run_traced(list(job))
    for line in findings(folder):
        click.echo(line, err=True)
    sys.exit(status)
