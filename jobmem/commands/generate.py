"""`jobmem generate`: dashboards, rules, provisioning and units."""

from pathlib import Path

import click

from jobmem_exporter.base.errors import InputError
from jobmem_exporter.base.text import counted, printable
from jobmem_grafana.config import parse_config, template
from jobmem_grafana.deployment.files import deployment
from jobmem_grafana.deployment.folder import NEW_SUFFIX, write_folder

CONFIG_NAME = "config.yml"
LARGEST_CONFIG_BYTES = 1 << 16


@click.command("generate", short_help="Write dashboards, alert rules and deployment files.")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--config",
    "config_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"Thresholds and site settings (YAML).  [default: DIR/{CONFIG_NAME}]",
)
def command(folder: Path, config_path: Path | None) -> None:
    """Write dashboards, alert rules, server settings and systemd units into DIR.

    The first run also writes DIR/config.yml, which explains every setting: edit it and run this again.
    A file that you have edited is never replaced. Its new version goes beside it, as NAME.new.
    """
    own = folder / CONFIG_NAME
    source = config_path or own
    text = read_config_text(source) if config_path or own.exists() else template()
    files = deployment(parse_config(text, str(source)))
    if not (own.exists() and own.samefile(source)):
        # Kept with the files, so that a later run without --config does not undo the settings.
        files[CONFIG_NAME] = text
    outcome = write_folder(folder, files)

    lines = [f"Wrote {counted(len(outcome.written), 'file')} in {folder}, from the settings in {source}."]
    lines += [f"Kept your edits to {name}." for name in outcome.kept]
    lines += [
        f"NOT UPDATED: {name} has your edits. Merge {name}{NEW_SUFFIX} into it, then delete that."
        for name in outcome.to_merge
    ]
    for line in lines:
        click.echo(printable(line))


def read_config_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path given to --config.") from None
    if len(content) > LARGEST_CONFIG_BYTES:
        raise InputError(f"{path} is over {LARGEST_CONFIG_BYTES >> 10} KiB, too large for a settings file.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
