"""`ipusim solve`. It imports the solvers only when it runs, so that `--help` is quick."""

import os
import signal
import sys
import time
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Annotated, cast

import typer

from ipusim.cli.fit import record_overflow
from ipusim.cli.problem_flags import Problem, with_problem_flags
from ipusim.cli.run_flags import with_run_flags
from ipusim.cli.solve_options import Config, MachineName, Partition, Plugins, Tiles, load_plugins, option
from ipusim.documents import split_selection
from ipusim.errors import DoesNotFitError, InputError, RunError
from ipusim.options import RunOptions

if TYPE_CHECKING:
    from ipusim.solvers.config import RunConfig
    from ipusim.solvers.front.options import SolveOptions

__all__ = ["register"]

_DASHBOARD_STEPS = (0, 20)
_OF_CONFIG = {"show_default": "the config's"}


def register(app: typer.Typer) -> None:
    app.command()(solve)


@with_run_flags
@with_problem_flags
def solve(
    config: Config = None,
    *,
    problem: Problem,
    rtol: Annotated[float | None, option("Stopping", help="Stop at this residual relative to b.", **_OF_CONFIG)] = None,
    atol: Annotated[float | None, option("Stopping", help="Stop at this norm of the residual.", **_OF_CONFIG)] = None,
    maxiter: Annotated[int | None, option("Stopping", help="The most outermost iterations.", **_OF_CONFIG)] = None,
    tiles: Tiles = None,
    machine: MachineName = "gc200",
    partition: Partition = None,
    solution: Annotated[
        str | None, option("Output", metavar="FILE", help="Save the solution as .csv, .mat, .npy or .mtx.")
    ] = None,
    as_json: Annotated[bool, option("Output", "--json", help="Print the summary as one JSON object.")] = False,
    plugins: Plugins = None,
    options: RunOptions,
) -> None:
    """Solve a sparse linear system on simulated IPUs.

    Exit status: 0 done; 1 the run failed; 2 bad input, or it does not fit; 3 the tolerance was not met.
    """
    from ipusim.cli.allocator import reuse_freed_memory
    from ipusim.cli.solve_display import live_progress, print_summary
    from ipusim.solvers import PreparedSolver
    from ipusim.solvers.files import check_vector_path, write_vector

    reuse_freed_memory()
    if solution is not None:
        check_vector_path(solution)
    load_plugins(plugins)
    settings = problem.laid_over(config)
    if solution is not None:
        _refuse_to_overwrite(solution, settings)
    if options["dashboard"]:
        options["step"] = options["step"] or _DASHBOARD_STEPS
    with ExitStack() as stack:
        with live_progress() as callbacks:
            device = {"tiles": tiles, "machine": machine, "partition": partition, "fetch": solution and True}
            limits = {"rtol": rtol, "atol": atol, "maxiter": maxiter}
            all_options = cast("SolveOptions", {**options, **device, **limits, **callbacks})
            prepared = PreparedSolver(None, settings, reusable=False, **all_options)
            try:
                result = stack.enter_context(prepared).solve(check=False)
            except DoesNotFitError:
                record_overflow(options["record"], settings, tiles, machine, partition)
                raise
        try:
            if solution is not None:
                write_vector(solution, result.x)
        except InputError as error:
            # The place was checked before the solve, so this is no mistake of the user's.
            raise RunError(str(error)) from None
        finally:
            # The solve's outcome is worth having even if the solution cannot be saved.
            if as_json:
                print(result.to_json())
            else:
                print_summary(result)
            sys.stdout.flush()
        if options["dashboard"]:
            _wait_for_interrupt()
    result.raise_if_failed()


def _refuse_to_overwrite(solution: str, config: "RunConfig") -> None:
    inputs = {
        "matrix": config.matrix,
        "right-hand side": config.b,
        "near-null space": config.near_null_space,
        "null space": config.null_space,
        "fields": config.fields,
    }
    for role, file in inputs.items():
        if not isinstance(file, str):
            continue
        paths = [os.path.expanduser(path) for path in (solution, split_selection(file)[0])]
        if sum(map(os.path.exists, paths)) == 2 and os.path.samefile(*paths):
            raise InputError(f"{solution}: the solution would overwrite the {role}. Choose another name.")


def _wait_for_interrupt() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        print("The dashboard stays up until you press Ctrl-C.", file=sys.stderr, flush=True)
        while True:
            time.sleep(1)
