"""`plot`: a run or a diagnosis as a matplotlib figure."""

from matplotlib.figure import Figure

from jobmem_analysis.diagnose import diagnose
from jobmem_analysis.model.diagnosis import Diagnosis
from jobmem_analysis.model.run import Run
from jobmem_analysis.reports.plot import figure_of
from jobmem_exporter.base.errors import InputError


def plot(shown: Run | Diagnosis) -> Figure:
    """A figure with one axes for each chart of the HTML report. Their data are in seconds and bytes."""
    if not isinstance(shown, Run | Diagnosis):
        raise InputError(
            f"plot takes a run or a diagnosis, not a {type(shown).__name__}. Use jobmem.load first."
        )
    return figure_of(diagnose(shown) if isinstance(shown, Run) else shown)
