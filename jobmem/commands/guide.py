import re
from importlib.resources import files

import click

from jobmem_exporter.base.errors import NotFoundError


@click.command()
@click.argument("section", required=False)
def command(section: str | None) -> None:
    """Explain a diagnosis, and how to fix it.

    SECTION is the name that a report gives, such as kept-results. Left out, it is the whole guide.
    """
    text = files("jobmem").joinpath("diagnoses.md").read_text(encoding="utf-8")
    sections = {_anchor(part.partition("\n")[0]): part for part in re.split(r"\n(?=## )", text)[1:]}
    if section is not None and _anchor(section) not in sections:
        raise NotFoundError(f"The guide has no section {section!r}. It has: {', '.join(sections)}.")
    click.echo(text if section is None else sections[_anchor(section)], nl=False)


def _anchor(heading: str) -> str:
    return "-".join(re.findall(r"\w+", heading.lower()))
