"""The options that describe a problem, shared by `solve`, `fit` and `sweep`."""

import enum
import os
import runpy
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ipusim.errors import InputError

if TYPE_CHECKING:
    from ipusim.solvers.config import RunConfig


def option(panel: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel=panel, **settings)


Runtime = enum.StrEnum("Runtime", ["auto", "inline", "ray"])
Config = Annotated[
    str | None, typer.Argument(help="A JSON file or a preset such as mpir.", show_default="chosen from the matrix")
]
MatrixFile = Annotated[str | None, option("Problem", "-m", "--matrix", metavar="FILE", help="The matrix.")]
Grid = Annotated[
    str | None, option("Problem", "-p", "--poisson", metavar="NX,NY,NZ", help="Generate a 7-point Poisson matrix.")
]
RightHandSide = Annotated[
    str | None, option("Problem", metavar="FILE", help="The right-hand side.", show_default="A·1")
]
Guess = Annotated[str | None, option("Problem", metavar="FILE", help="The first guess.", show_default="0")]
ReadAs = Annotated[
    str | None,
    option("Problem", metavar="WORD,...", help="Settle how an ambiguous file is read. Its refusal names the word."),
]
BlockSize = Annotated[
    int | None, option("Problem", metavar="N", min=1, help="Unknowns at each node.", show_default="detected")
]
NearNullSpace = Annotated[
    str | None, option("Problem", metavar="FILE", help="Vectors for multigrid, such as rigid-body modes.")
]
NullSpace = Annotated[
    str | None, option("Problem", metavar="constant|FILE", help="Null vectors, to project out of b and x.")
]
Fields = Annotated[str | None, option("Problem", metavar="FILE", help="Each row's field, counting from 0.")]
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


def problem_config(
    config: str | None, matrix: str | None, poisson: str | None, rhs: str | None, x0: str | None, read_as: str | None
) -> "RunConfig":
    """The config with the flags laid over it."""
    from ipusim.solvers.config import load_config

    if matrix is not None and poisson is not None:
        raise InputError("Give --matrix or --poisson, not both.")
    flags: dict[str, Any] = {"x0": x0} if x0 is not None else {}
    if matrix is not None or poisson is not None:
        flags |= {"matrix": matrix, "poisson": poisson}
    if rhs is not None:
        flags |= {"b": rhs, "x": None}
    if read_as is not None:
        flags["read_as"] = read_as
    return load_config(config).model_copy(update=flags)


def with_hints(
    config: "RunConfig", block_size: int | None, near_null_space: str | None, null_space: str | None, fields: str | None
) -> "RunConfig":
    """The config with the flags that describe the system's structure laid over it."""
    flags = {"block_size": block_size, "near_null_space": near_null_space, "null_space": null_space, "fields": fields}
    return config.model_copy(update={name: value for name, value in flags.items() if value is not None})


def load_plugins(paths: list[Path] | None) -> None:
    for path in paths or ():
        if not os.path.isfile(path):
            raise InputError(f"{path}: no such plugin file.")
        try:
            with redirect_stdout(sys.stderr):
                runpy.run_path(str(path), run_name=path.stem)
        except Exception as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            raise InputError(f"{path}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {error}") from None
