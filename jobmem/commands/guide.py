import click

from jobmem_analysis.reports import guide
from jobmem_exporter.base.errors import NotFoundError


@click.command()
@click.argument("section", required=False)
def command(section: str | None) -> None:
    """Explain a diagnosis, and how to fix it.

    SECTION is the name that a report gives, such as kept-results. Left out, it is the whole guide.
    """
    sections = guide.sections()
    if section is not None and guide.anchor(section) not in sections:
        raise NotFoundError(f"The guide has no section {section!r}. It has: {', '.join(sections)}.")
    click.echo(guide.whole() if section is None else sections[guide.anchor(section)], nl=False)
