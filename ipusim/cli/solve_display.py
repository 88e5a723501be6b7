"""What `ipusim solve` shows: a live line on a terminal while it runs, and a summary."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ipusim.solvers import SolveResult
from ipusim.solvers.words import counted


@contextmanager
def live_progress() -> Iterator[dict[str, Any]]:
    """Gives the callbacks for a solve. All that they show goes to standard error."""
    notes = {"on_note": lambda note: print(note, file=sys.stderr)}
    if not sys.stderr.isatty():
        yield notes
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    latest: dict[str, tuple[int, float]] = {}
    spinner = Spinner("dots")
    supersteps = [0]
    stage = ["setting up"]

    def show_stage(name: str, done: int, count: int) -> None:
        stage[0] = f"setting up: {name}, {done} of {count} blocks"
        supersteps[0] = 0

    def render() -> Spinner:
        levels = [f"iteration {count}: {residual:.1e}" for _, (count, residual) in sorted(latest.copy().items())[:2]]
        spinner.text = Text(f"superstep {supersteps[0]:,}  {'  inner '.join(levels)}" if supersteps[0] else stage[0])
        return spinner

    with Live(get_renderable=render, console=Console(stderr=True), transient=True, redirect_stdout=False):
        yield notes | {
            "on_iteration": lambda path, count, residual: latest.update({path: (count, residual)}),
            "on_stage": show_stage,
            "progress": lambda count, stage: supersteps.__setitem__(0, count),
        }


def print_summary(result: SolveResult) -> None:
    failed = result.has_tolerance and not result.converged
    seconds, partition = result.host_seconds, result.partition
    where = "in this process" if result.runtime == "inline" else f"on Ray in {counted(result.groups, 'group')}"
    busy = f", {partition.tiles_used:,} of them busy" if partition.tiles_used < result.tiles else ""
    work = f"{result.cycles:,} cycles, {counted(result.supersteps, 'superstep')}"
    fill = result.peak_tile_bytes / result.tile_bytes
    rows = [
        ("Outcome", f"not converged: {result.reason}" if failed else result.reason),
        ("True residual", "not computed" if result.residual is None else f"{result.residual:.2e}"),
        *_least_squares_rows(result),
        ("Iterations", _iterations(result)),
        (
            "Problem",
            f"{counted(result.rows, 'row')} on {counted(result.tiles, 'tile')} of {counted(result.ipus, 'IPU')}{busy}",
        ),
        (
            "Partition",
            f"imbalance {partition.imbalance:.2f}, {partition.halo_values:,} halo values, "
            f"{partition.inter_ipu_values:,} between IPUs",
        ),
        ("Device time", f"{result.device_seconds * 1e3:,.3f} ms modelled: {work}"),
        ("Likely range", str(result.range)),
        ("Fullest tile", f"{result.peak_tile_bytes:,} of {result.tile_bytes:,} bytes ({fill:.0%})"),
        ("Host time", f"{', '.join(f'{name} {value:.2f} s' for name, value in seconds.items())}; {where}"),
        ("Host set-up", f"{', '.join(result.host_setup)}; not in the device time"),
        *_column_rows(result),
        *(("Note", note) for note in result.notes),
    ]
    if result.attempts:
        rows.append(("Config", json.dumps(result.config)))
    if not result.has_tolerance and result.reason in ("diverged", "breakdown", "non-finite value"):
        rows.append(("Note", result.message))
    for label, text in rows:
        print(f"{label:<14} {text}")


def _iterations(result: SolveResult) -> str:
    """The Krylov iterations come first, since those are what people compare."""
    if not result.krylov_iterations or result.krylov_iterations == result.iterations:
        return f"{result.iterations:,}"
    return f"{result.krylov_iterations:,} of Krylov methods, in {counted(result.iterations, 'outer step')}"


def _least_squares_rows(result: SolveResult) -> list[tuple[str, str]]:
    if result.misfit is None:
        return []
    return [("Least squares", f"that is the normal equations' residual; ||b - A x|| / ||b|| is {result.misfit:.2e}")]


def _column_rows(result: SolveResult) -> list[tuple[str, str]]:
    if len(result.columns) < 2:
        return []
    return [(f"Column {number}", column.message) for number, column in enumerate(result.columns)]
