"""Solving one problem with several configs, machines and numbers of tiles, side by side."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from ipusim.cluster.tasks import CarriedFile, each_in_parallel
from ipusim.documents import as_unicode, split_selection
from ipusim.errors import DoesNotFitError, InputError, IpusimError
from ipusim.machine import Machine
from ipusim.solvers import solve
from ipusim.solvers.config import ConfigLike, RunConfig, load_config
from ipusim.solvers.front.prepared import user_matrix
from ipusim.solvers.problems.hints import CONSTANT, DETECT
from ipusim.solvers.tiling.partition import METHODS

MAX_CASES = 1000
_SCHEMA = pa.schema(
    dict.fromkeys(("config", "machine", "problem"), pa.string())
    | dict.fromkeys(("tiles", "ipus"), pa.int64())
    | {"converged": pa.bool_(), "reason": pa.string(), "residual": pa.float64()}
    | dict.fromkeys(("iterations", "krylov_iterations", "supersteps", "cycles"), pa.int64())
    | dict.fromkeys(("cycles_per_iteration", "device_seconds"), pa.float64())
    | {"peak_tile_bytes": pa.int64(), "has_tolerance": pa.bool_(), "error": pa.string()}
    | dict.fromkeys(("low_seconds", "high_seconds", "unmeasured_share"), pa.float64()),
    metadata={"ipusim.sweep.format": "1"},
)
_VECTOR_KEYS = ("b", "x", "x0", "partition", "nearNullSpace", "nullSpace", "fields")

Row = dict[str, Any]
_MatrixSource = tuple[str | None, str | None]
"""A config's matrix file and Poisson grid."""


@dataclass(frozen=True)
class _Case:
    """One solve of a sweep."""

    name: str
    config: dict[str, Any]
    matrix: _MatrixSource
    machine: Machine
    tiles: int | None


@dataclass
class _Shared:
    """What the cases have in common. It is sent to each node once, so the nodes need none of the driver's files."""

    setup: Callable[[], None] | None
    b: Any = None
    matrices: dict[_MatrixSource, tuple[Any, str]] = field(default_factory=dict)
    """Each matrix with its name."""
    files: dict[str, CarriedFile] = field(default_factory=dict)

    def carry(self, value: Any) -> Any:
        """Take along the file that a value names, if any. Return the value, with a path made absolute."""
        if not isinstance(value, str | os.PathLike) or value in (*METHODS, CONSTANT, DETECT):
            return value
        path = os.path.abspath(os.path.expanduser(value))
        file, _ = split_selection(path)
        if path not in self.files and os.path.isfile(file):
            self.files[path] = CarriedFile.read(file)
        return path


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
    wait: float | None = None,
    setup: Callable[[], None] | None = None,
    on_result: Callable[[pa.Table], None] | None = None,
) -> pa.Table:
    """Solve for every combination, and give a row for each. One that does not fit or fails has its `error` there.

    `configs` is a list, or a dictionary by name. Unless `runtime` is "inline" or there is only one, each solve is a
    Ray task, `jobs` of them at most at a time. If the cluster has no CPU for them for `wait` seconds, the solves that
    are left fail. `setup` is called before each solve, to register solvers, and `on_result` after each with the table
    so far.
    """
    if runtime not in ("auto", "inline", "ray") or (runtime == "inline" and address):
        raise InputError("The runtime is auto, inline or ray, and only the ray runtime has an address.")
    if jobs is not None and jobs < 1:
        raise InputError(f"At least 1 solve must run at a time, not {jobs}.")
    if wait is not None and not wait >= 0:
        raise InputError(f"The time to wait is 0 or more seconds, not {wait}.")
    by_name = named_configs(configs)
    tiles = [tiles] if tiles is None or isinstance(tiles, int) else tiles
    machines = [machines] if isinstance(machines, Machine | str | Path) else machines
    count = len(by_name) * len(machines) * len(tiles)
    if not 1 <= count <= MAX_CASES:
        raise InputError(f"A sweep has 1 to {MAX_CASES:,} solves, not {count:,}.")

    shared = _Shared(setup)
    shared.b = shared.carry(b)
    models = [Machine.load(machine) for machine in machines]
    cases = []
    for name, config in by_name.items():
        settings = load_config(config)
        source = (settings.matrix, settings.poisson) if A is None else (None, None)
        if source not in shared.matrices:
            shared.matrices[source] = user_matrix(A, settings)
        document = _portable_document(settings, shared)
        cases += [_Case(name, document, source, *pair) for pair in itertools.product(models, tiles)]

    inline = runtime == "inline" or (runtime == "auto" and count == 1 and not address)
    rows: dict[int, Row] = {}
    for number, row in _inline(shared, cases) if inline else _on_ray(shared, cases, address, jobs, wait):
        rows[number] = row
        table = pa.Table.from_pylist([rows[key] for key in sorted(rows)], _SCHEMA)
        if on_result:
            on_result(table)
    return table


def config_names(configs: Sequence[ConfigLike]) -> list[str]:
    """A file's stem or a preset's name, with a number if that is not enough to tell it from the others."""
    names = [_config_name(config) for config in configs]
    return [name if names.count(name) == 1 else f"{name} {number + 1}" for number, name in enumerate(names)]


def counted_iterations(row: Row) -> int:
    """The Krylov iterations, or the outermost solver's if it has none."""
    return int(row["krylov_iterations"] or row["iterations"])


def _config_name(config: ConfigLike) -> str:
    if isinstance(config, str | Path):
        return as_unicode(Path(config).stem)
    return "automatic" if config is None else "config"


def named_configs(configs: Sequence[ConfigLike] | Mapping[str, ConfigLike] | ConfigLike) -> Mapping[str, ConfigLike]:
    """Configs by name, from a dictionary of them, a list, or a single one."""
    is_document = isinstance(configs, Mapping) and any(key in configs for key in ("type", "solver", "extends"))
    if isinstance(configs, Mapping) and not is_document:
        return configs
    listed = [configs] if isinstance(configs, str | Path | Mapping | RunConfig | None) else configs
    return dict(zip(config_names(listed), listed, strict=True))


def _portable_document(settings: RunConfig, shared: _Shared) -> dict[str, Any]:
    """A config as JSON that means the same on any node and in any directory. It asks for no record."""
    document = settings.document()
    document.pop("profileDirectory", None)
    for key, value in document.items():
        names_a_file = isinstance(value, str) and "." in value and os.path.isfile(value)
        if key in _VECTOR_KEYS or (names_a_file and key != "matrix"):
            document[key] = shared.carry(value)
    return document


def _inline(shared: _Shared, cases: list[_Case]) -> Iterator[tuple[int, Row]]:
    for number, case in enumerate(cases):
        yield number, _solve(shared, case)


def _on_ray(
    shared: _Shared, cases: list[_Case], address: str | None, jobs: int | None, wait: float | None
) -> Iterator[tuple[int, Row]]:
    names = [f"{case.name} on {case.machine.name}, {case.tiles or 'default'} tiles" for case in cases]
    for number, outcome in each_in_parallel(_solve, shared, cases, names, address, jobs, wait):
        yield number, _failed_row(shared, cases[number], outcome) if isinstance(outcome, IpusimError) else outcome


def _solve(shared: _Shared, case: _Case) -> Row:
    matrix, _ = shared.matrices[case.matrix]
    try:
        with ExitStack() as copies:

            def on_this_node(value: Any) -> Any:
                if not isinstance(value, str) or value not in shared.files:
                    return value
                carried = shared.files[value]
                selection = value.removeprefix(str(carried.path))  # the :NAME of FILE:NAME
                return f"{copies.enter_context(carried.here())}{selection}"

            if shared.setup:
                shared.setup()
            b = on_this_node(shared.b)
            config = {key: on_this_node(value) for key, value in case.config.items()}
            result = solve(matrix, b, config, tiles=case.tiles, machine=case.machine, runtime="inline", check=False)
    except (IpusimError, MemoryError) as error:
        return _failed_row(shared, case, error)
    figures = result.summary() | result.range.summary()
    row = {key: value for key, value in figures.items() if key in _SCHEMA.names}
    row |= _names(shared, case)
    iterations = counted_iterations(row)
    row["cycles_per_iteration"] = result.cycles / iterations if iterations else None
    return row


def _failed_row(shared: _Shared, case: _Case, error: Exception) -> Row:
    return _names(shared, case) | {"tiles": case.tiles, "converged": False} | failure(error)


def failure(error: Exception) -> Row:
    """The columns `reason` and `error` of a case that raised."""
    if isinstance(error, DoesNotFitError):
        reason = "does not fit"
    elif isinstance(error, InputError):
        reason = "refused"
    else:
        reason = "failed"
    return {"reason": reason, "error": as_unicode(str(error)) or "Out of host memory."}


def _names(shared: _Shared, case: _Case) -> Row:
    _, problem = shared.matrices[case.matrix]
    return {"config": case.name, "machine": case.machine.name, "problem": problem}
