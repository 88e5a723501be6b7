"""`ipusim solve`. It imports the solvers only when it runs, so that `--help` is quick."""

import enum
import os
import re
import signal
import sys
import time
from contextlib import ExitStack, suppress
from typing import Annotated, Any

import typer

from ipusim.cli.solve_options import (
    Config,
    Grid,
    Guess,
    MachineName,
    MatrixFile,
    Partition,
    Plugins,
    RightHandSide,
    Runtime,
    Tiles,
    load_plugins,
    option,
    problem_config,
)
from ipusim.errors import InputError

__all__ = ["register"]

_DASHBOARD_STEPS = (0, 20)

Backend = enum.StrEnum("Backend", ["llvm", "reference"])


def register(app: typer.Typer) -> None:
    app.command()(solve)


def solve(
    config: Config = None,
    matrix: MatrixFile = None,
    poisson: Grid = None,
    rhs: RightHandSide = None,
    x0: Guess = None,
    tiles: Tiles = None,
    machine: MachineName = "gc200",
    partition: Partition = None,
    solution: Annotated[str | None, option("Output", metavar="FILE.npy|.mtx", help="Save the solution.")] = None,
    profile: Annotated[
        str | None, option("Output", "-d", "--profile", metavar="DIR", help="Save the run's summary and record.")
    ] = None,
    as_json: Annotated[bool, option("Output", "--json", help="Print the summary as one JSON object.")] = False,
    runtime: Annotated[Runtime, option("Host", help="Run in this process or on Ray.")] = Runtime.auto,
    groups: Annotated[int | None, option("Host", min=1, help="Tile groups, each a Ray actor.")] = None,
    address: Annotated[str | None, option("Host", metavar="HOST:PORT", help="Join this Ray cluster.")] = None,
    backend: Annotated[Backend, option("Host", help="Native code, or the interpreter.")] = Backend.llvm,
    window: Annotated[int | None, option("Host", min=1, help="Supersteps in each task.")] = None,
    checkpoint: Annotated[str | None, option("Faults", metavar="DIR", help="Save the run's state here.")] = None,
    checkpoint_every: Annotated[
        float | None, option("Faults", min=0, metavar="SECONDS", help="Time between checkpoints.")
    ] = None,
    resume: Annotated[str | None, option("Faults", metavar="DIR", help="Continue from a checkpoint.")] = None,
    checks: Annotated[bool, option("Inspection", "--checks", help="Look for mistakes in kernels (slow).")] = False,
    step: Annotated[str | None, option("Inspection", metavar="A:B", help="Run these supersteps one by one.")] = None,
    dashboard: Annotated[
        bool, option("Inspection", "--dashboard", help="Show the run in Ray's dashboard, until Ctrl-C.")
    ] = False,
    plugins: Plugins = None,
) -> None:
    """Solve a sparse linear system on simulated IPUs.

    Exit status: 0 done; 1 the run failed; 2 bad input, or it does not fit; 3 the tolerance was not met.
    """
    from ipusim.cli.solve_display import live_progress, print_summary
    from ipusim.solvers import PreparedSolver
    from ipusim.solvers.files import check_vector_path, write_vector

    if solution is not None:
        check_vector_path(solution)
    load_plugins(plugins)
    settings = problem_config(config, matrix, poisson, rhs, x0)
    if solution is not None:
        _refuse_to_overwrite(solution, {"matrix": settings.matrix, "right-hand side": settings.b})
    options: dict[str, Any] = {
        "tiles": tiles,
        "machine": machine,
        "partition": partition,
        "fetch": None if solution is None else True,
        "runtime": runtime.value,
        "groups": groups,
        "address": address,
        "backend": backend.value,
        "window": window,
        "checkpoint": checkpoint,
        "checkpoint_every": checkpoint_every,
        "resume": resume,
        "checks": checks,
        "record": profile,
        "step": _superstep_range(step) or (_DASHBOARD_STEPS if dashboard else None),
        "dashboard": dashboard,
    }
    with ExitStack() as stack:
        with live_progress() as callbacks:
            prepared = PreparedSolver(None, settings, reusable=False, **callbacks, **options)
            result = stack.enter_context(prepared).solve(check=False)
        if solution is not None:
            write_vector(solution, result.x)
        if as_json:
            print(result.to_json())
        else:
            print_summary(result)
        sys.stdout.flush()
        if dashboard:
            _wait_for_interrupt()
    result.raise_if_failed()


def _refuse_to_overwrite(solution: str, inputs: dict[str, Any]) -> None:
    for role, file in inputs.items():
        paths = [os.path.expanduser(path) for path in (solution, file) if isinstance(path, str)]
        if sum(map(os.path.exists, paths)) == 2 and os.path.samefile(*paths):
            raise InputError(f"{solution}: the solution would overwrite the {role}. Choose another name.")


def _wait_for_interrupt() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        print("The dashboard stays up until you press Ctrl-C.", file=sys.stderr, flush=True)
        while True:
            time.sleep(1)


def _superstep_range(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    bounds = re.fullmatch(r"([0-9]{0,18}):([0-9]{1,18})", text.strip())
    if not bounds or int(bounds[1] or 0) >= int(bounds[2]):
        raise InputError(f"--step takes a range of supersteps A:B with A below B, such as 0:20, not '{text}'.")
    return int(bounds[1] or 0), int(bounds[2])
