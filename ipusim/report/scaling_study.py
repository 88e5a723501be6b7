"""How a solver's time changes with the number of IPUs, for a fixed problem (strong) or a growing one (weak)."""

import math
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from ipusim.compiler import compile_graph
from ipusim.errors import InputError, IpusimError
from ipusim.host_limits import available_memory
from ipusim.machine import Machine
from ipusim.machine.model import MAX_TILES
from ipusim.options import RunOptions, settle
from ipusim.report import views
from ipusim.report.iteration_cost import Habits, observe, price_iteration
from ipusim.report.sweeping import MAX_CASES, Row, counted_iterations, failure, named_configs
from ipusim.report.wording import printable
from ipusim.runtime.records.tables import PHASES
from ipusim.solvers import Poisson, build_program, solve
from ipusim.solvers.config import ConfigLike, RunConfig, load_config
from ipusim.solvers.front.forms import Form
from ipusim.solvers.front.prepared import user_matrix

DEFAULT_IPUS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
FORMAT_KEY = "ipusim.scaling.format"
_SCHEMA = pa.schema(
    dict.fromkeys(("config", "machine", "scaling", "problem"), pa.string())
    | dict.fromkeys(("ipus", "tiles", "rows"), pa.int64())
    | {"basis": pa.string()}
    | dict.fromkeys(("cycles_per_iteration", "seconds_per_iteration", "efficiency"), pa.float64())
    | dict.fromkeys(("low_seconds_per_iteration", "high_seconds_per_iteration", "unmeasured_share"), pa.float64())
    | {f"{phase}_share": pa.float64() for phase in PHASES}
    | {"peak_tile_bytes": pa.int64(), "reason": pa.string()}
    | dict.fromkeys(("converged", "has_tolerance"), pa.bool_())
    | dict.fromkeys(("iterations", "krylov_iterations", "cycles"), pa.int64())
    | dict.fromkeys(("device_seconds", "low_seconds", "high_seconds", "solve_efficiency", "residual"), pa.float64())
    | {"error": pa.string()},
    metadata={FORMAT_KEY: "1"},
)
_SOLVE_KEYS = (
    *("converged", "has_tolerance", "reason", "residual"),
    *("iterations", "krylov_iterations", "cycles", "device_seconds"),
)
_TOO_LARGE = "too large for this host"
_TOO_LONG = "too long to solve here"

# The default problem gives each tile a cube of this many cells along each edge.
_DEFAULT_BOX = 8
# Host bytes for each row, beside the tiles' own: to check a solution, and to build a generated matrix and coarsen it.
_CHECK_BYTES = 64
_MULTIGRID_BYTES = 1200
# In a superstep, a tile costs the host as much time as this many rows do.
_ROWS_PER_TILE = 16


class _OutOfTime(Exception):
    """The time for solves ran out during one."""


@dataclass
class _Series:
    """One config on one machine. `last_solve` is the row of the largest size so far solved, with its host seconds."""

    name: str
    config: RunConfig
    machine: Machine
    habits: Habits
    last_solve: tuple[Row, float] | None = None


@dataclass
class _Size:
    """One point of a series. `host_bytes` is the memory that its tiles would take, once it is known to fit them."""

    series: _Series
    matrix: Any
    row: Row
    host_bytes: int | None = None


def scaling(
    A: Any = None,
    configs: Sequence[ConfigLike] | Mapping[str, ConfigLike] | ConfigLike = "mpir",
    *,
    weak: bool = False,
    ipus: Sequence[int] | None = None,
    machines: Sequence[Machine | str | Path] | Machine | str | Path = "gc200",
    solve_seconds: float = 120,
    runtime: str = "auto",
    address: str | None = None,
    on_result: Callable[[pa.Table], None] | None = None,
) -> pa.Table:
    """A row for each config, machine and number of IPUs, with the time of an iteration and its efficiency.

    With `weak`, A is the `Poisson` grid of one IPU, and grows with their number. With no A, the grid gives each tile
    of one IPU 8 × 8 × 8 cells. `ipus` defaults to the powers of two up to 256, or up to the machine's own number.

    Every size is priced from its compiled program. Then the sizes that the host can hold are solved, smallest first,
    for `solve_seconds` in all. A row's `basis` is "solved" or "priced". `on_result` gets the table so far, each time
    that it changes.
    """
    if not solve_seconds >= 0:
        raise InputError(f"The time for solves is 0 or more seconds, not {solve_seconds}.")
    options = {"runtime": runtime, "address": address}
    settle(RunOptions, options)
    listed = [machines] if isinstance(machines, Machine | str | Path) else machines
    sizes = _plan(A, named_configs(configs), [Machine.load(machine) for machine in listed], ipus, weak)
    smallest_first = sorted(sizes, key=lambda size: size.row["ipus"])

    def announce() -> None:
        if on_result:
            on_result(_table(sizes))

    for size in smallest_first:
        _price(size)
        announce()
    deadline = time.monotonic() + solve_seconds
    for size in smallest_first:
        if size.host_bytes is not None:
            _solve(size, deadline, options)
            announce()
    return _table(sizes)


def _plan(
    A: Any, configs: Mapping[str, ConfigLike], machines: list[Machine], ipus: Sequence[int] | None, weak: bool
) -> list[_Size]:
    counts = [_ipu_counts(ipus, machine) for machine in machines]
    total = len(configs) * sum(map(len, counts))
    if not 1 <= total <= MAX_CASES:
        raise InputError(f"A scaling study has 1 to {MAX_CASES:,} sizes, not {total:,}.")
    sizes = []
    for name, given in configs.items():
        config = _checked_config(given)
        has_problem = A is not None or config.matrix is not None or config.poisson is not None
        base, problem = user_matrix(A if has_problem else _default_grid(machines[0]), config)
        if weak and not isinstance(base, Poisson):
            raise InputError(
                "Weak scaling grows the problem with the IPUs, which only a generated one can do. Give the Poisson "
                "grid of one IPU (-p NX,NY,NZ), or study this matrix's strong scaling."
            )
        is_complex = Form.of(base, config).is_complex
        for machine, own_counts in zip(machines, counts, strict=True):
            series = _Series(name, config, machine, observe(config.document(), machine, is_complex))
            for count in own_counts:
                matrix, label = user_matrix(_grown(base, count), config) if weak else (base, problem)
                row: Row = {"config": name, "machine": machine.name, "scaling": "weak" if weak else "strong"}
                row |= {"problem": printable(label), "rows": matrix.shape[0]}
                row |= {"ipus": count, "tiles": count * machine.tiles_per_ipu}
                sizes.append(_Size(series, matrix, row))
    return sizes


def _checked_config(given: ConfigLike) -> RunConfig:
    config = load_config(given).model_copy(update={"profile_directory": None, "tiles": None})
    if config.solver is None and config.benchmark != "spmv":
        raise InputError("A scaling study needs one method for all its sizes. Give a config with a solver, as mpir is.")
    return config


def _ipu_counts(ipus: Sequence[int] | None, machine: Machine) -> list[int]:
    most = min(machine.ipus or MAX_TILES, MAX_TILES // machine.tiles_per_ipu)
    if ipus is None:
        return [count for count in DEFAULT_IPUS if count <= most]
    try:
        counts = sorted(set(map(operator.index, ipus)))
    except TypeError:
        raise InputError(f"The numbers of IPUs are a list of whole numbers such as [1, 2, 4], not {ipus!r}.") from None
    for count in counts:
        if not 1 <= count <= most:
            raise InputError(f"Machine '{machine.name}' can have 1 to {most:,} IPUs, not {count:,}.")
    return counts


def _prime_factors(number: int) -> list[int]:
    """Largest first."""
    factors = []
    for divisor in range(2, number + 1):
        while number % divisor == 0:
            factors.append(divisor)
            number //= divisor
    return factors[::-1]


def _grown(grid: Poisson, times: int) -> Poisson:
    """So many copies of a grid, in a block that is as near to a cube as it can be."""
    edges = [grid.nx, grid.ny, grid.nz]
    for factor in _prime_factors(times):
        edges[edges.index(min(edges))] *= factor
    return Poisson(*edges)


def _default_grid(machine: Machine) -> Poisson:
    """Equal boxes on all tiles, so that no size is slowed by an uneven cut."""
    return _grown(Poisson(_DEFAULT_BOX, _DEFAULT_BOX, _DEFAULT_BOX), machine.tiles_per_ipu)


def _price(size: _Size) -> None:
    series, row = size.series, size.row
    builds_matrix = "AMG" in views.method(series.config.document()) or series.config.partition is not None
    if builds_matrix and isinstance(size.matrix, Poisson) and row["rows"] * _MULTIGRID_BYTES > available_memory():
        message = f"The set-up for {row['rows']:,} rows needs the whole matrix, which is more than this host can hold."
        row |= {"reason": _TOO_LARGE, "error": message}
        return
    try:
        program = build_program(size.matrix, None, series.config, tiles=row["tiles"], machine=series.machine)
        executable = compile_graph(program._graph)
    except (IpusimError, MemoryError) as error:
        row |= failure(error)
        return
    size.host_bytes = executable.data_bytes
    row["peak_tile_bytes"] = int(executable.memory.peak.max())
    try:
        phases, likely = price_iteration(executable, program._graph.initial, series.habits)
    except InputError as error:
        row |= {"reason": "cannot be priced", "error": str(error)}
        return
    cycles = sum(phases.values())
    row |= {"basis": "priced", "reason": "priced"}
    row |= {"cycles_per_iteration": cycles, "seconds_per_iteration": cycles / series.machine.clock}
    row |= {"low_seconds_per_iteration": likely.low_seconds, "high_seconds_per_iteration": likely.high_seconds}
    row |= {"unmeasured_share": likely.unmeasured_share}
    row |= {f"{phase}_share": phases[phase] / cycles for phase in PHASES}


def _solve(size: _Size, deadline: float, options: dict[str, Any]) -> None:
    series, row = size.series, size.row
    start = time.monotonic()
    tile_bytes = 0 if options["address"] else size.host_bytes or 0
    if tile_bytes + row["rows"] * _CHECK_BYTES > available_memory():
        row["reason"] = _TOO_LARGE
        return
    if start + _expected_seconds(size) >= deadline:
        row["reason"] = _TOO_LONG
        return

    def watch_the_time(*_: object) -> None:
        if time.monotonic() > deadline:
            raise _OutOfTime

    device: dict[str, Any] = {"tiles": row["tiles"], "machine": series.machine}
    try:
        result = solve(size.matrix, None, series.config, check=False, progress=watch_the_time, **device, **options)
    except _OutOfTime:
        row["reason"] = _TOO_LONG
    except (IpusimError, MemoryError) as error:
        row |= failure(error)
    else:
        row |= {"basis": "solved"} | {key: getattr(result, key) for key in _SOLVE_KEYS}
        row |= {"low_seconds": result.range.low_seconds, "high_seconds": result.range.high_seconds}
        series.last_solve = row, result.host_seconds["run"]
        if row.pop("error", None):
            _average_over_solve(row)


def _average_over_solve(row: Row) -> None:
    """Give a size that could not be priced the mean of its solve's iterations, with the set-up spread over them."""
    iterations = counted_iterations(row) or 1
    row["cycles_per_iteration"] = row["cycles"] / iterations
    row["seconds_per_iteration"] = row["device_seconds"] / iterations
    row["low_seconds_per_iteration"] = row["low_seconds"] / iterations
    row["high_seconds_per_iteration"] = row["high_seconds"] / iterations


def _expected_seconds(size: _Size) -> float:
    """The last solve's host time, grown with the work of a superstep and with the iterations of a finer grid."""
    if size.series.last_solve is None:
        return 0
    before, seconds = size.series.last_solve
    old_work, new_work = (row["rows"] + _ROWS_PER_TILE * row["tiles"] for row in (before, size.row))
    return seconds * new_work / old_work * math.cbrt(size.row["rows"] / before["rows"])


def _table(sizes: list[_Size]) -> pa.Table:
    """The sizes that have been looked at so far."""
    seen = [size for size in sizes if "reason" in size.row]
    for size in seen:
        peers = [other.row for other in seen if other.series is size.series]
        solved = [row for row in peers if row.get("basis") == "solved" and not views.missed_tolerance(row)]
        size.row["efficiency"] = _efficiency(size.row, peers, "seconds_per_iteration")
        size.row["solve_efficiency"] = _efficiency(size.row, solved, "device_seconds")
    return pa.Table.from_pylist([size.row for size in seen], _SCHEMA)


def _efficiency(row: Row, peers: list[Row], time_key: str) -> float | None:
    """T0 / T for weak scaling and T0 n0 / (T n) for strong, where 0 marks the fewest IPUs that have a time."""
    timed = [peer for peer in peers if peer.get(time_key)]
    if row not in timed:
        return None
    base = timed[0]
    speed_up = base[time_key] / row[time_key]
    return float(speed_up if row["scaling"] == "weak" else speed_up * base["ipus"] / row["ipus"])
