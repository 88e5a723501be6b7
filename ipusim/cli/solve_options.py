"""The options that all commands about a solve share."""

import enum
import os
import runpy
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from ipusim.errors import InputError


def option(panel: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel=panel, **settings)


Runtime = enum.StrEnum("Runtime", ["auto", "inline", "ray"])
Config = Annotated[
    str | None, typer.Argument(help="A JSON file or a preset such as mpir.", show_default="chosen from the matrix")
]
Tiles = Annotated[
    int | None, option("Device", "-t", "--tiles", help="Tiles to use.", show_default="from the matrix's size")
]
MachineName = Annotated[str, option("Device", metavar="NAME|FILE", help="The simulated machine.")]
Partition = Annotated[
    str | None,
    option(
        "Device",
        metavar="NAME|FILE",
        help="fast, fast-weighted, metis, metis-weighted, blocks, or a file with each row's tile.",
    ),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE.py", help="Run a file that registers solvers. Repeatable."),
]


def load_plugins(paths: list[Path] | None) -> None:
    for path in paths or ():
        if not os.path.isfile(path):
            raise InputError(f"{path}: no such plugin file.")
        try:
            with redirect_stdout(sys.stderr):
                runpy.run_path(str(path), run_name=path.stem)
        except Exception as error:
            raise failure_in(str(path), str(path), error) from None


def failure_in(name: str, path: str, error: Exception) -> InputError:
    """The error of a user's Python file, with the line that it came from. The file was run as `path`."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    where = f"{name}:{lines[-1]}" if lines else name
    return InputError(f"{where}: {type(error).__name__}: {error}")
