"""The picture of a sweep: iterations, cycles per iteration and device time, for each config and machine."""

import io
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ipusim.errors import InputError
from ipusim.report.files import write_file
from ipusim.report.sweeping import Row, counted_iterations

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LEGEND = 16
_MAX_TICKS = 8
# Values that differ by more than this factor get a logarithmic axis.
_WIDE_RANGE = 20
_PANELS = {
    "count": "Iterations",
    "cycles_per_iteration": "Cycles per iteration",
    "milliseconds": "Time to solution (ms, modelled)",
}


def plot_sweep(table: pa.Table, path: str | Path) -> None:
    """Draw iterations, cycles per iteration and device time, in the format of the file's suffix, such as .png."""
    from matplotlib.figure import Figure

    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in ("png", "svg", "pdf"):
        raise InputError(f"{path}: a plot is saved as .png, .svg or .pdf.")
    rows = [row for row in table.to_pylist() if row["cycles"]]
    series = _series(rows)
    tile_counts = sorted({row["tiles"] for row in rows})
    has_lines = len(tile_counts) > 1

    figure = Figure(figsize=(12, 4.4), layout="constrained")
    for axes, (column, heading) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        marks = [_draw(axes, number, members, column, has_lines) for number, members in enumerate(series.values())]
        if has_lines:
            _scale(axes, tile_counts, [row[column] for row in rows if row[column]])
        else:
            axes.set(xticks=[], xlabel=f"{tile_counts[0]:,} tiles" if tile_counts else "No solve ran")
        axes.set_title(heading, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.25)
    if series:
        note = "× did not converge" if any(map(_failed, rows)) else None
        labels = list(series)[:_MAX_LEGEND]
        figure.legend(marks[:_MAX_LEGEND], labels, loc="outside lower center", ncols=4, frameon=False, title=note)
    image = io.BytesIO()
    figure.savefig(image, format=suffix, dpi=110)
    write_file(path, image.getvalue())


def _series(rows: list[Row]) -> dict[str, list[Row]]:
    """The rows of each config and machine, by its label. They gain the columns that only the plot has."""
    series: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: row["tiles"]):
        row["count"] = counted_iterations(row) or None
        row["milliseconds"] = row["device_seconds"] * 1e3
        label = f"{row['config']} on {row['machine']}".replace("$", r"\$")  # Or it would start a formula.
        series.setdefault(label, []).append(row)
    return series


def _draw(axes: "Axes", number: int, rows: list[Row], column: str, as_line: bool) -> Any:
    """Draw one series as a line or a bar, and return its mark for the legend."""
    x = [row["tiles"] if as_line else number for row in rows]
    y = [row[column] or math.nan for row in rows]
    colour = f"C{number}"
    marks = axes.plot(x, y, "o-", color=colour) if as_line else axes.bar(x, y, color=colour)
    failed = [index for index, row in enumerate(rows) if _failed(row)]
    if failed:
        axes.plot([x[index] for index in failed], [y[index] for index in failed], "x", color="black", markersize=11)
    return marks[0]


def _scale(axes: "Axes", tile_counts: list[int], values: list[float]) -> None:
    axes.set(xscale="log", xlabel="Tiles")
    if values and max(values) > _WIDE_RANGE * min(values):
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, None)
    ticks = tile_counts[:: math.ceil(len(tile_counts) / _MAX_TICKS)]
    axes.set_xticks(ticks, [f"{count:,}" for count in ticks])
    axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)


def _failed(row: Row) -> bool:
    return bool(row["has_tolerance"] and not row["converged"])
