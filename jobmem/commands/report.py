import json
import sys

import click

from jobmem.commands.reading_options import CHECK_FAILED_STATUS, table_options, write_page


@click.command()
@click.argument("targets", metavar="[TARGET]...", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
@click.option("--markdown", is_flag=True, help="Print Markdown for a bug report instead of text.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the samples as CSV instead of text.")
@click.option("--html", metavar="FILE", help="Also write a page that opens offline.")
@click.option("--check", is_flag=True, help="Exit with status 1 on a leak or a death for memory.")
@click.option("--prometheus", metavar="URL", help="Read the job from this server instead of a recording.")
@click.option("--query", metavar="PROMQL", help="Diagnose the series of this query, from any exporter.")
@click.option("--since", metavar="DURATION", help="How far back to look in Prometheus, such as 36h or 7d.")
@table_options
def command(
    targets: tuple[str, ...],
    as_json: bool,
    markdown: bool,
    as_csv: bool,
    html: str | None,
    check: bool,
    **options: str | None,
) -> None:
    """Diagnose a run, finished or not.

    TARGET is a run ID, a job ID (123 or 123_4), a job's name, a recording, or another tool's log. Left
    out, it is the latest run. Several give one request for them all.
    A job with no recording is looked up in $JOBMEM_PROMETHEUS, if that is set.
    """
    if as_json + markdown + as_csv > 1:
        raise click.UsageError("Give only one of --json, --markdown and --csv.")
    from jobmem.loading.load import load
    from jobmem_analysis.diagnose import diagnose
    from jobmem_analysis.reports.text.diagnosis import as_text

    diagnosis = diagnose(load(targets or None, **options))
    if html is not None:
        from jobmem_analysis.reports.html.diagnosis import as_html

        write_page(html, as_html(diagnosis))
    if as_csv:
        from jobmem_analysis.reports.text.series import write_series

        write_series(diagnosis, sys.stdout)
        sys.stdout.flush()  # Here click keeps quiet about a closed pipe; at exit Python would not.
    elif markdown:
        from jobmem_analysis.reports.text.markdown import as_markdown

        click.echo(as_markdown(diagnosis))
    elif as_json:
        click.echo(json.dumps(diagnosis.to_dict(), indent=2))
    else:
        click.echo(as_text(diagnosis, sys.stdout, html))
    if check and not diagnosis.passes:
        sys.exit(CHECK_FAILED_STATUS)
