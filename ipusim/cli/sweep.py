"""`ipusim sweep`."""

import functools
import io
import json
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ipusim.cli import solve_options as shared
from ipusim.cli.solve_options import option
from ipusim.errors import InputError, RunError

if TYPE_CHECKING:
    import pyarrow as pa

    from ipusim.cluster.tasks import CarriedFile

__all__ = ["register"]


def register(app: typer.Typer) -> None:
    app.command()(sweep)


def sweep(
    configs: Annotated[
        list[str] | None, typer.Argument(help="JSON files or presets.", show_default="chosen from the matrix")
    ] = None,
    matrix: shared.MatrixFile = None,
    poisson: shared.Grid = None,
    rhs: shared.RightHandSide = None,
    x0: shared.Guess = None,
    read_as: shared.ReadAs = None,
    block_size: shared.BlockSize = None,
    near_null_space: shared.NearNullSpace = None,
    null_space: shared.NullSpace = None,
    fields: shared.Fields = None,
    tiles: Annotated[
        list[str] | None, option("Device", "-t", "--tiles", metavar="N,N,...", help="Numbers of tiles. Repeatable.")
    ] = None,
    machines: Annotated[
        list[str] | None,
        option("Device", "--machine", metavar="NAME|FILE,...", help="Machines. Repeatable.", show_default="gc200"),
    ] = None,
    partition: shared.Partition = None,
    output: Annotated[
        Path | None, option("Output", "-d", "--directory", metavar="DIR", help="Save sweep.parquet and sweep.png.")
    ] = None,
    as_json: Annotated[bool, option("Output", "--json", help="Print the rows as a JSON list.")] = False,
    runtime: Annotated[
        shared.Runtime, option("Host", help="In parallel on Ray, or one by one in this process.")
    ] = shared.Runtime.auto,
    address: Annotated[str | None, option("Host", metavar="HOST:PORT", help="Join this Ray cluster.")] = None,
    jobs: Annotated[int | None, option("Host", min=1, help="Solves at a time.", show_default="one per CPU")] = None,
    wait: Annotated[
        float | None,
        option("Host", min=0, metavar="SECONDS", help="Queue this long for a CPU or an autoscaler.", show_default="10"),
    ] = None,
    plugins: shared.Plugins = None,
) -> None:
    """Solve with every combination of configs, machines and tiles, and set the results side by side.

    Exit status: 0 done, also if some did not fit or converge; 1 a solve failed; 2 bad input, or none could run.
    """
    from ipusim import report
    from ipusim.cluster.tasks import CarriedFile
    from ipusim.report.sweeping import config_names

    shared.load_plugins(plugins)
    sources: list[Any] = configs or [None]
    override = {"partition": partition} if partition else {}
    settings = [
        shared.problem_config(each, matrix, poisson, rhs, x0, read_as).model_copy(update=override) for each in sources
    ]
    settings = [shared.with_hints(each, block_size, near_null_space, null_space, fields) for each in settings]
    counts: list[int | None] = [count for text in tiles or () for count in _counts(text)] or [None]
    models = [name for text in machines or ["gc200"] for name in _machine_names(text)]
    total = len(sources) * len(models) * len(counts)
    if output:
        _check_directory(output)

    def on_result(table: "pa.Table") -> None:
        print(f"{len(table)} of {total} done", file=sys.stderr)
        if output:
            _save(table, output / "sweep.parquet")

    table = report.sweep(
        None,
        None,
        dict(zip(config_names(sources), settings, strict=True)),
        tiles=counts,
        machines=models,
        runtime=runtime.value,
        address=address,
        jobs=jobs,
        wait=wait,
        setup=functools.partial(_load_carried, [CarriedFile.read(path) for path in plugins]) if plugins else None,
        on_result=on_result,
    )
    rows = table.to_pylist()
    print(json.dumps(rows, indent=2) if as_json else _text(rows), flush=True)
    if output:
        report.plot_sweep(table, output / "sweep.png")
        print(f"Wrote {output / 'sweep.parquet'} and {output / 'sweep.png'}", file=sys.stderr)
    _report_errors(rows)


def _report_errors(rows: list[dict[str, Any]]) -> None:
    first_lines = [row["error"].splitlines()[0] for row in rows if row["error"]]
    for error in dict.fromkeys(first_lines):
        print(error.removesuffix(" Its largest tensors, in bytes:"), file=sys.stderr)
    if any(row["reason"] == "failed" for row in rows):
        raise RunError("Some of the solves failed.")
    if all(row["error"] for row in rows):
        raise InputError("None of the solves could run.")


def _load_carried(plugins: list["CarriedFile"]) -> None:
    for plugin in plugins:
        with plugin.here() as path:
            shared.load_plugins([path])


def _machine_names(text: str) -> list[str]:
    """The names in a list with commas, unless the whole is the name of a file."""
    return [text] if os.path.isfile(text) else [name.strip() for name in text.split(",")]


def _counts(text: str) -> list[int]:
    parts = re.split(r"[,\s]+", text.strip(", "))
    if not all(re.fullmatch("[1-9][0-9]{0,8}", part) for part in parts):
        raise InputError(f"--tiles takes positive whole numbers such as 64,256,1472, not '{text}'.")
    return [int(part) for part in parts]


def _check_directory(path: Path) -> None:
    """Before the solves, so that they are not run in vain."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot make this directory: {error.strerror}.") from None


def _save(table: "pa.Table", path: Path) -> None:
    import pyarrow.parquet as pq

    from ipusim.report.files import write_file

    content = io.BytesIO()
    pq.write_table(table, content)
    write_file(path, content.getvalue())


def _text(rows: list[dict[str, Any]]) -> str:
    from ipusim.report import text
    from ipusim.report.wording import duration

    columns = {
        "tiles": ("Tiles", "{:,}".format),
        "ipus": ("IPUs", "{:,}".format),
        "iterations": ("Iterations", "{:,}".format),
        "krylov_iterations": ("Krylov", "{:,}".format),
        "cycles_per_iteration": ("Cycles/iteration", "{:,.0f}".format),
        "device_seconds": ("Modelled time", duration),
        "low_seconds": ("Low", duration),
        "high_seconds": ("High", duration),
        "unmeasured_share": ("Unmeasured", "{:.1%}".format),
        "residual": ("Residual", "{:.1e}".format),
    }
    names = ["config", "machine"]
    if len({row["problem"] for row in rows}) > 1:
        names.append("problem")
    lines = [[*map(str.title, names), *(heading for heading, _ in columns.values()), "Outcome"]]
    for row in rows:
        numbers = ["-" if row[key] is None else show(row[key]) for key, (_, show) in columns.items()]
        lines.append([*(row[name] for name in names), *numbers, row["reason"]])
    return text.table(lines, "<" * len(names) + ">" * len(columns) + "<")
