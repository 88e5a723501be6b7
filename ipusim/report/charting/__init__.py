"""Charts as plain data, which the page draws with its script and Matplotlib draws for files."""

from pathlib import Path

import pyarrow as pa

from ipusim.errors import InputError
from ipusim.report import studies
from ipusim.report.charting.chart import Chart
from ipusim.report.charting.of_runs import comparison_charts, run_charts
from ipusim.report.charting.of_studies import scaling_charts, sweep_charts
from ipusim.report.comparing import Comparison
from ipusim.runtime.records import Record

__all__ = ["Chart", "charts", "plot_sweep"]


def charts(
    source: Record | pa.Table, other: Record | None = None, names: tuple[str, str] = ("A", "B")
) -> dict[str, Chart]:
    """Every chart of a record, or of the table of a `sweep` or of `scaling`, by name. "summary" has the main ones.

    With `other`, they are those of the comparison of two records, which have these `names`.
    """
    if isinstance(source, Record):
        return comparison_charts(Comparison(source, other, names)) if other else run_charts(source)
    if other:
        raise InputError("Only run records can be compared. To compare configs, give them all to one study.")
    studies.check(source)
    return scaling_charts(source) if studies.is_scaling(source) else sweep_charts(source)


def plot_sweep(table: pa.Table, path: str | Path) -> None:
    """Draw the main charts of a study in one picture, in the format of the file's suffix, such as .png."""
    charts(table)["summary"].save(path)
