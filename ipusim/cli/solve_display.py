"""What `ipusim solve` shows: a live line on a terminal while it runs, and a summary."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ipusim.solvers import SolveResult
from ipusim.solvers.words import counted


class _Progress:
    """The latest news of a solve, as one line. Another thread draws it."""

    def __init__(self) -> None:
        self._stage = "setting up"
        self._supersteps = 0
        self._iterations: dict[str, str] = {}

    def on_stage(self, name: str, done: int, count: int) -> None:
        self._stage = f"setting up: {name}, {done} of {count} blocks"
        self._supersteps = 0

    def on_supersteps(self, count: int, _stage: object) -> None:
        self._supersteps = count

    def on_iteration(self, path: str, count: int, residual: float) -> None:
        self._iterations[path] = f"iteration {count}: {residual:.1e}"

    def line(self) -> str:
        if not self._supersteps:
            return self._stage
        outermost = sorted(self._iterations.copy().items())[:2]
        return f"superstep {self._supersteps:,}  " + "  inner ".join(text for _, text in outermost)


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

    progress = _Progress()
    spinner = Spinner("dots")

    def render() -> Spinner:
        spinner.text = Text(progress.line())
        return spinner

    news = {"on_iteration": progress.on_iteration, "on_stage": progress.on_stage, "progress": progress.on_supersteps}
    with Live(get_renderable=render, console=Console(stderr=True), transient=True, redirect_stdout=False) as live:
        # Rich would show nothing until its first tick.
        live.refresh()
        yield notes | news


def print_summary(result: SolveResult) -> None:
    failed = result.has_tolerance and not result.converged
    work = f"{result.cycles:,} cycles, {counted(result.supersteps, 'superstep')}"
    fill = result.peak_tile_bytes / result.tile_bytes
    rows = [
        ("Outcome", f"not converged: {result.reason}" if failed else result.reason),
        ("True residual", "not computed" if result.residual is None else f"{result.residual:.2e}"),
        *_least_squares_rows(result),
        ("Iterations", _iterations(result)),
        ("Problem", _problem(result)),
        ("Partition", _partition(result)),
        ("Device time", f"{result.device_seconds * 1e3:,.3f} ms modelled: {work}"),
        ("Likely range", str(result.range)),
        ("Fullest tile", f"{result.peak_tile_bytes:,} of {result.tile_bytes:,} bytes ({fill:.0%})"),
        ("Host time", _host_time(result)),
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


def _problem(result: SolveResult) -> str:
    used = result.partition.tiles_used
    busy = f", {used:,} of them busy" if used < result.tiles else ""
    return f"{counted(result.rows, 'row')} on {counted(result.tiles, 'tile')} of {counted(result.ipus, 'IPU')}{busy}"


def _partition(result: SolveResult) -> str:
    partition = result.partition
    halos = f"{partition.halo_values:,} halo values, {partition.inter_ipu_values:,} between IPUs"
    return f"imbalance {partition.imbalance:.2f}, {halos}"


def _host_time(result: SolveResult) -> str:
    times = ", ".join(f"{phase} {seconds:.2f} s" for phase, seconds in result.host_seconds.items())
    where = "in this process" if result.runtime == "inline" else f"on Ray in {counted(result.groups, 'group')}"
    return f"{times}; {where}"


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
