import json
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import unquote

import click

from jobmem_analysis.model.growth import GRAVEST_FIRST, WORST_FIRST
from jobmem_exporter.base.endings import TELLING_FIRST
from jobmem_exporter.base.text import aligned, counted, printable
from jobmem_exporter.base.units import duration, size
from jobmem_exporter.recording import store
from jobmem_exporter.recording.summary import RecordingSummary, run_folders, summarise

_NEWEST = 20


@click.command()
@click.option("--all", "everything", is_flag=True, help=f"List every run, not only the newest {_NEWEST}.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def command(everything: bool, as_json: bool) -> None:
    """List the newest recorded runs, the gravest of them first. JSON is newest first.

    The verdict is the words that the job's report opened with. If it has none, run `jobmem report`.
    """
    folders = run_folders()
    runs = list(islice(_summaries(folders), None if everything else _NEWEST))
    if as_json:
        click.echo(json.dumps(runs, indent=2))
    elif not runs:
        click.echo(
            printable(f"There are no runs in {store.runs_folder()} yet. Record one:  jobmem run -- COMMAND")
        )
    else:
        runs.sort(key=lambda run: GRAVEST_FIRST.index(run["severity"]))
        heading = ["RUN", "JOB", "NAME", "STARTED", "TIME", "ENDING", "PEAK", "VERDICT", "SEVERITY"]
        click.echo("\n".join(aligned([heading, *map(_cells, runs)])))
        if len(runs) == _NEWEST < len(folders) and not everything:
            click.echo(f"and {len(folders) - _NEWEST:,} older; --all lists them")


def _summaries(folders: list[str]) -> Iterator[dict[str, Any]]:
    for folder in folders:
        with suppress(OSError):
            if summaries := list(filter(None, map(summarise, store.recordings_in(folder)))):
                # By its folder's name, which is what other commands look for, also once it is renamed.
                run_id = unquote(os.path.basename(folder))
                yield {"run_id": run_id, **_summary(summaries), "folder": os.path.abspath(folder)}


def _summary(summaries: list[RecordingSummary]) -> dict[str, Any]:
    newest = max(summaries, key=lambda each: each.header.started_at)
    decisive = min(summaries, key=lambda each: (TELLING_FIRST.index(each.ending), -each.header.started_at))
    verdicts = {each.verdict for each in summaries}
    # A kill for memory is critical whether or not there was room left to analyse it.
    severities = {"critical" if each.ending == "oom-kill" else each.severity for each in summaries}
    tasks = {each.header.launch for each in summaries}
    # A task that was never judged might be the worst.
    all_judged = tasks == {each.header.launch for each in summaries if each.verdict}
    severity = min(severities & set(GRAVEST_FIRST), key=GRAVEST_FIRST.index, default=None)
    verdict = next(
        (each for each in WORST_FIRST if each in verdicts and (all_judged or each == "leak")), None
    )
    leading = (each for each in summaries if verdict and (each.verdict, each.severity) == (verdict, severity))
    return {
        "job_id": newest.header.array_job_id or newest.header.job_id,
        "name": newest.header.name,
        "tasks": len(tasks),
        "started_at": min(each.header.started_at for each in summaries),
        "seconds": max(each.seconds for each in summaries),
        "ending": decisive.ending,
        "peak_held_bytes": _peak_bytes(summaries),
        "severity": severity,
        "verdict": verdict,
        "opening": next((each.opening for each in leading), None),
    }


def _peak_bytes(summaries: list[RecordingSummary]) -> int | None:
    """Returns the most that one node held. Ranks that were recorded apart share theirs."""
    by_node: Counter[tuple[str, str]] = Counter()
    for each in summaries:
        by_node[each.header.launch, each.header.node] += each.peak_bytes or 0
    return max(by_node.values()) or None


def _cells(run: dict[str, Any]) -> list[str]:
    return [
        run["run_id"] + (f" ({counted(run['tasks'], 'task')})" if run["tasks"] > 1 else ""),
        run["job_id"] or "-",
        (run["name"] or "-")[:30],
        time.strftime("%Y-%m-%d %H:%M", time.localtime(run["started_at"])),
        duration(run["seconds"]),
        run["ending"],
        size(run["peak_held_bytes"]) if run["peak_held_bytes"] else "-",
        run["opening"] or (run["verdict"] or "").upper().replace("-", " ") or "-",
        run["severity"] or "-",
    ]
