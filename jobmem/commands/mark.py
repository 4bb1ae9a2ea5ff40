import click

from jobmem_slurm.common.marks import mark


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("text", nargs=-1, required=True)
def command(text: tuple[str, ...]) -> None:
    """Label this moment in the running job's report.

    Outside a job it does nothing.

    Example:  jobmem mark "epoch 3"
    """
    mark(" ".join(text))
