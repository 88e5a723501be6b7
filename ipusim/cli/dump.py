"""`ipusim dump`."""

import os
import runpy
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from ipusim.cli import solve_options as shared
from ipusim.cli.problem_flags import Problem, with_problem_flags
from ipusim.cli.solve_options import option
from ipusim.errors import InputError, IpusimError

if TYPE_CHECKING:
    from ipusim.dsl import Program

__all__ = ["register"]

_DEFAULT_MACHINE = "gc200"


class _StopScript(BaseException):
    """The end of a script that has traced its program. It is no Exception, so that the script does not catch it."""


def register(app: typer.Typer) -> None:
    app.command()(dump)


@with_problem_flags
def dump(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[SCRIPT.py|CONFIG]",
            help="A script that builds a Program; or a solver's JSON file, or a preset such as mpir.",
            show_default="a solver chosen from the matrix",
        ),
    ] = None,
    arguments: Annotated[list[str] | None, typer.Argument(help="The script's own arguments, after --.")] = None,
    *,
    problem: Problem,
    tiles: shared.Tiles = None,
    machine: shared.MachineName = _DEFAULT_MACHINE,
    partition: shared.Partition = None,
    every: Annotated[
        bool, option("Script", "--all", help="Run the script to its end, and list every program that it builds.")
    ] = False,
    plugins: shared.Plugins = None,
) -> None:
    """List a compiled program: each superstep's kernels, source lines, tensors, exchange and cycles.

    Exit status: 0 done; 2 bad input.
    """
    from ipusim import report
    from ipusim.solvers import build_program

    shared.load_plugins(plugins)
    if source is not None and source.endswith(".py"):
        if problem != Problem() or (tiles, partition, machine) != (None, None, _DEFAULT_MACHINE):
            raise InputError(
                f"{source} chooses its own problem, tiles and machine. Those flags are for a solver's config. "
                "Put the script's own arguments after --."
            )
        programs = _programs_of(source, arguments or [], stop_at_first=not every)
    else:
        if arguments or every:
            raise InputError("--all and further arguments are for a script, whose name ends in .py.")
        config = problem.laid_over(source).model_copy(update={"profile_directory": None})
        programs = [build_program(None, None, config, tiles=tiles, machine=machine, partition=partition)]

    for number, program in enumerate(programs, 1):
        if len(programs) > 1:
            print(f"=== Program {number} of {len(programs)} ===\n")
        print(report.dump(program), end="\n\n" if number < len(programs) else "\n")


def _programs_of(script: str, arguments: list[str], stop_at_first: bool) -> list["Program"]:
    from ipusim.dsl.program import watching_traces

    programs: list[Program] = []

    def keep(program: "Program") -> None:
        if program not in programs:
            programs.append(program)
        if stop_at_first:
            raise _StopScript

    try:
        with watching_traces(keep):
            _run_script(script, arguments)
    except _StopScript:
        print("Stopped the script at the end of its first `with program:` block. --all runs it on.", file=sys.stderr)
    if not programs:
        raise InputError(f"{script} built no program. It needs a `with ipusim.Program() as program:` block that runs.")
    return programs


def _run_script(script: str, arguments: list[str]) -> None:
    """Run a script as `python` would, but with its output on standard error."""
    if not os.path.isfile(script):
        raise InputError(f"{script}: no such script.")
    sys.argv = [script, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    # An absolute path still leads to the source if the script changes directory.
    path = os.path.abspath(script)
    try:
        with redirect_stdout(sys.stderr):
            runpy.run_path(path, run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise InputError(f"{script} exited with {end.code!r}.") from None
    except IpusimError:
        raise
    except Exception as error:
        raise shared.failure_in(script, path, error) from None
