"""`ipusim solve`. It imports the solvers only when it runs, so that `--help` is quick."""

import enum
import re
import runpy
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from ipusim.errors import InputError

__all__ = ["register"]

Runtime = enum.StrEnum("Runtime", ["auto", "inline", "ray"])
Backend = enum.StrEnum("Backend", ["llvm", "reference"])
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE.py", help="Run a file that registers solvers. Repeatable."),
]


def _option(panel: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel=panel, **settings)


def register(app: typer.Typer) -> None:
    app.command()(solve)


def solve(
    config: Annotated[
        str | None, typer.Argument(help="A JSON file or a preset such as mpir.", show_default="chosen from the matrix")
    ] = None,
    matrix: Annotated[str | None, _option("Problem", "-m", "--matrix", metavar="FILE", help="The matrix.")] = None,
    poisson: Annotated[
        str | None, _option("Problem", "-p", "--poisson", metavar="NX,NY,NZ", help="Generate a 7-point Poisson matrix.")
    ] = None,
    rhs: Annotated[
        str | None, _option("Problem", metavar="FILE", help="The right-hand side.", show_default="A·1")
    ] = None,
    x0: Annotated[str | None, _option("Problem", metavar="FILE", help="The first guess.", show_default="0")] = None,
    tiles: Annotated[
        int | None, _option("Device", "-t", "--tiles", help="Tiles to use.", show_default="from the matrix's size")
    ] = None,
    machine: Annotated[str, _option("Device", metavar="NAME|FILE", help="The simulated machine.")] = "gc200",
    partition: Annotated[
        str | None,
        _option("Device", metavar="NAME|FILE", help="metis, metis-weighted, blocks, or a file with each row's tile."),
    ] = None,
    solution: Annotated[str | None, _option("Output", metavar="FILE.npy|.mtx", help="Save the solution.")] = None,
    profile: Annotated[
        str | None, _option("Output", "-d", "--profile", metavar="DIR", help="Save the run's summary and record.")
    ] = None,
    as_json: Annotated[bool, _option("Output", "--json", help="Print the summary as one JSON object.")] = False,
    runtime: Annotated[Runtime, _option("Host", help="Run in this process or on Ray.")] = Runtime.auto,
    groups: Annotated[int | None, _option("Host", min=1, help="Tile groups, each a Ray actor.")] = None,
    address: Annotated[str | None, _option("Host", metavar="HOST:PORT", help="Join this Ray cluster.")] = None,
    backend: Annotated[Backend, _option("Host", help="Native code, or the interpreter.")] = Backend.llvm,
    window: Annotated[int | None, _option("Host", min=1, help="Supersteps in each task.")] = None,
    checkpoint: Annotated[str | None, _option("Faults", metavar="DIR", help="Save the run's state here.")] = None,
    checkpoint_every: Annotated[
        float | None, _option("Faults", min=0, metavar="SECONDS", help="Time between checkpoints.")
    ] = None,
    resume: Annotated[str | None, _option("Faults", metavar="DIR", help="Continue from a checkpoint.")] = None,
    checks: Annotated[bool, _option("Inspection", "--checks", help="Look for mistakes in kernels (slow).")] = False,
    step: Annotated[str | None, _option("Inspection", metavar="A:B", help="Run these supersteps one by one.")] = None,
    dashboard: Annotated[bool, _option("Inspection", "--dashboard", help="Show the run in Ray's dashboard.")] = False,
    plugins: Plugins = None,
) -> None:
    """Solve a sparse linear system on simulated IPUs.

    Exit status: 0 done; 1 the run failed; 2 bad input, or it does not fit; 3 the tolerance was not met.
    """
    from ipusim.cli.solve_display import live_progress, print_summary
    from ipusim.solvers import PreparedSolver
    from ipusim.solvers.config import load_config
    from ipusim.solvers.files import check_vector_path, write_vector

    if matrix is not None and poisson is not None:
        raise InputError("Give --matrix or --poisson, not both.")
    if solution is not None:
        check_vector_path(solution)
    load_plugins(plugins)
    flags: dict[str, Any] = {"x0": x0} if x0 is not None else {}
    if matrix is not None or poisson is not None:
        flags |= {"matrix": matrix, "poisson": poisson}
    if rhs is not None:
        flags |= {"b": rhs, "x": None}
    settings = load_config(config).model_copy(update=flags)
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
        "step": _superstep_range(step),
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
    result.raise_if_failed()


def load_plugins(paths: list[Path] | None) -> None:
    for path in paths or ():
        if not path.is_file():
            raise InputError(f"{path}: no such plugin file.")
        try:
            runpy.run_path(str(path), run_name=path.stem)
        except Exception as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            raise InputError(f"{path}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {error}") from None


def _superstep_range(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    bounds = re.fullmatch(r"([0-9]{0,18}):([0-9]{1,18})", text.strip())
    if not bounds or int(bounds[1] or 0) >= int(bounds[2]):
        raise InputError(f"--step takes a range of supersteps A:B with A below B, such as 0:20, not '{text}'.")
    return int(bounds[1] or 0), int(bounds[2])
