import json
import sys

import click

from jobmem.commands.reading_options import CHECK_FAILED_STATUS, table_options, write_page


@click.command()
@click.argument("before")
@click.argument("after")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
@click.option("--html", metavar="FILE", help="Also write a page with the curves overlaid.")
@click.option("--check", is_flag=True, help="Exit with status 1 unless AFTER is leak-free and no worse.")
@click.option("--prometheus", metavar="URL", help="Read both jobs from this server instead of recordings.")
@table_options
def command(
    before: str, after: str, as_json: bool, html: str | None, check: bool, **options: str | None
) -> None:
    """Say whether a fix worked: fixed, reduced, unchanged or worse.

    BEFORE and AFTER are run IDs, job IDs, recordings or other tools' logs. They may differ in length.
    """
    from jobmem.loading.load import compare, load
    from jobmem_analysis.reports.text.comparison import as_text

    comparison = compare(load(before, **options), load(after, **options))
    if html is not None:
        from jobmem_analysis.reports.html.comparison import as_html

        write_page(html, as_html(comparison))
    click.echo(json.dumps(comparison.to_dict(), indent=2) if as_json else as_text(comparison, sys.stdout))
    if check and not comparison.passes:
        sys.exit(CHECK_FAILED_STATUS)
