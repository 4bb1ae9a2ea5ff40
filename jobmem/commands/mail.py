import logging
import time
from pathlib import Path

import click

from jobmem.commands.generate import read_config_text
from jobmem_exporter.base.errors import ServiceError
from jobmem_exporter.base.text import printable
from jobmem_exporter.base.units import parse_duration
from jobmem_grafana.config import parse_config

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("mail", short_help="Mail the owner of each job that is killed for memory.")
@click.option(
    "--config", "config_path", type=_FILE, required=True, help="The config.yml of `jobmem generate`."
)
@click.option("--state", "state_path", type=_FILE, required=True, help="Where to note what has been mailed.")
@click.option("--every", metavar="TIME", help="Keep running, and ask sacct this often.")
def command(config_path: Path, state_path: Path, every: str | None) -> None:
    """Mail a diagnosis to the owner of each Slurm job that was killed for memory since the last run.

    Jobs whose owners asked Slurm for mail are left to the MailProg that `jobmem generate` writes.
    """
    from jobmem.mail.kills import mail_new_kills, read_state

    logging.basicConfig(format="jobmem: %(message)s")
    config, state = parse_config(read_config_text(config_path), str(config_path)), read_state(state_path)
    if every is None:
        return mail_new_kills(state, state_path, config)
    every_seconds, problem = parse_duration(every, "--every"), None
    while True:
        try:
            mail_new_kills(state, state_path, config)
            problem = None
        except ServiceError as error:
            if problem != (problem := str(error)):
                click.echo(f"jobmem: {printable(problem)}", err=True)
        time.sleep(every_seconds)
