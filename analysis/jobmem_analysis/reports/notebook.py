"""How a run and a diagnosis display in a notebook."""

from jobmem_analysis.model.diagnosis import Diagnosis
from jobmem_analysis.model.run import Run
from jobmem_analysis.reports.html.diagnosis import render, summary_of
from jobmem_analysis.reports.html.listings import run_listing, task_listing

# As many as pandas shows of a long frame.
_MOST_ROWS = 10


def run_html(run: Run) -> str:
    return render("run_cell.html", listing=run_listing(run, _MOST_ROWS))


def diagnosis_html(diagnosis: Diagnosis) -> str:
    return render("diagnosis_cell.html", tasks=task_listing(diagnosis, _MOST_ROWS), **summary_of(diagnosis))
