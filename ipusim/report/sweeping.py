"""Solving one problem with several configs, machines and numbers of tiles, side by side."""

import functools
import io
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from ipusim.errors import DoesNotFitError, InputError, IpusimError
from ipusim.machine import Machine
from ipusim.report.files import write_file
from ipusim.solvers import solve
from ipusim.solvers.config import ConfigLike, load_config
from ipusim.solvers.prepared import user_matrix
from ipusim.solvers.tiling.partition import METHODS

MAX_CASES = 1000
_MAX_LEGEND = 16
_SCHEMA = pa.schema(
    dict.fromkeys(("config", "machine", "problem"), pa.string())
    | dict.fromkeys(("tiles", "ipus"), pa.int64())
    | {"converged": pa.bool_(), "reason": pa.string(), "residual": pa.float64()}
    | dict.fromkeys(("iterations", "krylov_iterations", "supersteps", "cycles"), pa.int64())
    | dict.fromkeys(("cycles_per_iteration", "device_seconds"), pa.float64())
    | {"peak_tile_bytes": pa.int64(), "has_tolerance": pa.bool_(), "error": pa.string()},
    metadata={"ipusim.sweep.format": "1"},
)


@dataclass(frozen=True)
class _Case:
    name: str
    config: dict[str, Any]
    matrix: tuple[str | None, str | None]
    machine: Machine
    tiles: int | None


@dataclass(frozen=True)
class _Shared:
    matrices: dict[tuple[str | None, str | None], tuple[Any, str]]
    b: Any
    setup: Callable[[], None] | None


def sweep(
    A: Any,
    b: Any = None,
    configs: Sequence[ConfigLike] | Mapping[str, ConfigLike] | None = None,
    *,
    tiles: Sequence[int | None] | int | None = None,
    machines: Sequence[Machine | str | Path] | Machine | str | Path = "gc200",
    runtime: str = "auto",
    address: str | None = None,
    jobs: int | None = None,
    setup: Callable[[], None] | None = None,
    on_result: Callable[[pa.Table], None] | None = None,
) -> pa.Table:
    """Solve for every combination, and give a row for each. One that does not fit or fails has its `error` there.

    `configs` is a list, or a dictionary by name. Unless `runtime` is "inline" or there is only one, each solve is a
    Ray task, `jobs` of them at most at a time. `setup` is called before each solve, to register solvers, and
    `on_result` after each with the table so far.
    """
    if runtime not in ("auto", "inline", "ray") or (runtime == "inline" and address):
        raise InputError("The runtime is auto, inline or ray, and only the ray runtime has an address.")
    if isinstance(configs, str | Path | None) or (isinstance(configs, Mapping) and {"type", "solver"} & configs.keys()):
        configs = [configs]
    if not isinstance(configs, Mapping):
        configs = dict(zip(config_names(configs), configs, strict=True))
    tiles = [tiles] if tiles is None or isinstance(tiles, int) else tiles
    machines = [machines] if isinstance(machines, Machine | str | Path) else machines
    if not 1 <= len(configs) * len(machines) * len(tiles) <= MAX_CASES:
        raise InputError(f"A sweep has 1 to {MAX_CASES:,} solves, not {len(configs) * len(machines) * len(tiles):,}.")
    if jobs is not None and jobs < 1:
        raise InputError(f"At least 1 solve must run at a time, not {jobs}.")
    shared, cases = _Shared({}, _portable(b), setup), []
    models = [Machine.load(machine) for machine in machines]
    for name, config in configs.items():
        settings = load_config(config)
        source = (settings.matrix, settings.poisson) if A is None else (None, None)
        if source not in shared.matrices:
            shared.matrices[source] = user_matrix(A, settings)
        document = {key: value for key, value in settings.document().items() if key != "profileDirectory"}
        document |= {key: _portable(document[key]) for key in document.keys() & {"b", "x", "x0", "partition"}}
        cases += [_Case(name, document, source, *pair) for pair in itertools.product(models, tiles)]

    rows: dict[int, dict[str, Any]] = {}
    inline = runtime == "inline" or (runtime == "auto" and len(cases) == 1 and not address)
    for number, row in _run(cases, shared, inline, address, jobs):
        rows[number] = row
        table = pa.Table.from_pylist([rows[key] for key in sorted(rows)], _SCHEMA)
        if on_result:
            on_result(table)
    return table


def config_names(configs: Sequence[ConfigLike]) -> list[str]:
    """A file's stem or a preset's name, with a number if that is not enough to tell it from the others."""
    names = [Path(c).stem if isinstance(c, str | Path) else "automatic" if c is None else "config" for c in configs]
    return [name if names.count(name) == 1 else f"{name} {number + 1}" for number, name in enumerate(names)]


def plot_sweep(table: pa.Table, path: str | Path) -> None:
    """Draw iterations, cycles per iteration and device time, in the format of the file's suffix, such as .png."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 4.4), layout="constrained")
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in ("png", "svg", "pdf"):
        raise InputError(f"{path}: a plot is saved as .png, .svg or .pdf.")
    rows = [row for row in table.to_pylist() if row["cycles"]]
    series: dict[str, list[dict[str, Any]]] = {}
    for row in sorted(rows, key=lambda row: row["tiles"]):
        row |= {"count": _iterations(row) or None, "milliseconds": row["device_seconds"] * 1e3}
        series.setdefault(f"{row['config']} on {row['machine']}".replace("$", r"\$"), []).append(row)
    counts = sorted({row["tiles"] for row in rows})
    panels = {"count": "Iterations", "cycles_per_iteration": "Cycles per iteration"}
    panels["milliseconds"] = "Time to solution (ms, modelled)"
    for axes, (column, heading) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        marks = []
        for number, members in enumerate(series.values()):
            x = [row["tiles"] for row in members] if len(counts) > 1 else [number] * len(members)
            y = [row[column] or float("nan") for row in members]
            marks += (
                axes.plot(x, y, "o-", color=f"C{number}") if len(counts) > 1 else axes.bar(x, y, color=f"C{number}")[:1]
            )
            failed = [(a, b) for a, b, row in zip(x, y, members, strict=True) if _failed(row)]
            if failed:
                axes.plot(*zip(*failed, strict=True), "x", color="black", markersize=11)
        if len(counts) > 1:
            values = [row[column] for row in rows if row[column]]
            wide = bool(values) and max(values) > 20 * min(values)
            axes.set(xscale="log", xlabel="Tiles", **({"yscale": "log"} if wide else {"ylim": (0, None)}))
            axes.set_xticks(counts[:: -(-len(counts) // 8)], [f"{n:,}" for n in counts[:: -(-len(counts) // 8)]])
            axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
        else:
            axes.set(xticks=[], xlabel=f"{counts[0]:,} tiles" if counts else "No solve ran")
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


def _failed(row: Mapping[str, Any]) -> bool:
    return bool(row["has_tolerance"] and not row["converged"])


def _iterations(row: Mapping[str, Any]) -> int:
    return int(row["krylov_iterations"] or row["iterations"])


def _portable(value: Any) -> Any:
    """Ray's workers may have another working directory."""
    is_file = isinstance(value, str | os.PathLike) and value not in METHODS
    return os.path.abspath(os.path.expanduser(value)) if is_file else value


def _run(
    cases: list[_Case], shared: _Shared, inline: bool, address: str | None, jobs: int | None
) -> Iterator[tuple[int, dict[str, Any]]]:
    if inline:
        yield from enumerate(map(functools.partial(_solve, shared), cases))
        return
    from ipusim.cluster.tasks import each_in_parallel

    names = [f"{case.name} on {case.machine.name}, {case.tiles or 'default'} tiles" for case in cases]
    for number, row in each_in_parallel(_solve, shared, cases, names, address, jobs):
        yield number, _row(shared, cases[number], row) if isinstance(row, IpusimError) else row


def _solve(shared: _Shared, case: _Case) -> dict[str, Any]:
    try:
        if shared.setup:
            shared.setup()
        options = {"tiles": case.tiles, "machine": case.machine, "runtime": "inline", "check": False}
        result = solve(shared.matrices[case.matrix][0], shared.b, case.config, **options)  # type: ignore[arg-type]
    except (IpusimError, MemoryError) as error:
        return _row(shared, case, error)
    row = _row(shared, case) | {key: value for key, value in result.summary().items() if key in _SCHEMA.names[3:]}
    return row | {"cycles_per_iteration": result.cycles / _iterations(row) if _iterations(row) else None}


def _row(shared: _Shared, case: _Case, error: Exception | None = None) -> dict[str, Any]:
    row = {"config": case.name, "machine": case.machine.name, "problem": shared.matrices[case.matrix][1]}
    if error is None:
        return row
    reason = (
        "does not fit"
        if isinstance(error, DoesNotFitError)
        else "refused"
        if isinstance(error, InputError)
        else "failed"
    )
    return row | {
        "tiles": case.tiles,
        "converged": False,
        "reason": reason,
        "error": str(error) or "Out of host memory.",
    }
