"""Turns an executable and its ledger into a record. The columns are labels in docs/stored-formats.md."""

import dataclasses
import platform
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ipusim.compiler.costs.pricing import transferred
from ipusim.compiler.costs.work import RESOURCES
from ipusim.compiler.executable import Executable, Superstep
from ipusim.compiler.memory import bytes_on
from ipusim.compiler.traffic import Traffic
from ipusim.documents import as_unicode
from ipusim.ir.code import Location
from ipusim.ir.program import HostCall, ReadClock, Step, Transfer, Variable
from ipusim.runtime.ledger import Entry, Ledger
from ipusim.runtime.records.record import Record

PHASES = ("compute", "exchange", "sync", "transfer")
MAX_RESIDUALS = 20_000
_MAX_PRUNING_ROUNDS = 32
_MAX_SOURCE_CHARACTERS = 200
_INT = pa.int64()
_TEXT = pa.string()
_FLAG = pa.bool_()
_PLACE = {"file": _TEXT, "line": _INT}


@dataclasses.dataclass(frozen=True)
class Series:
    """One solver's entries of (iteration, residual, ...), and the device time of each by its index."""

    solver: str
    type: str
    entries: Sequence[tuple[Any, ...]]
    times: Mapping[int, int]


class _Label(NamedTuple):
    """How a step is shown, in the order of the tables' columns."""

    kind: str
    name: str
    stage: str
    file: str
    line: int


class _Footprint(NamedTuple):
    """A tensor's bytes: in all, on the tile that has most of it, and on the program's fullest tile."""

    total: int
    most: int = 0
    on_fullest: int = 0


def make_record(
    executable: Executable, ledger: Ledger | None, series: Sequence[Series], facts: Mapping[str, Any]
) -> Record:
    """With no ledger, the record of a program that has not run. `facts` go into the summary, and include `status`."""
    ledger = ledger or Ledger(np.zeros(executable.tiles, np.int64))
    machine = executable.machine
    memory = executable.memory
    steps = executable.steps
    traffic = list(dict.fromkeys(step.traffic for step in steps if isinstance(step, Superstep) and step.traffic))
    labels = [_label(step) for step in steps]
    cycles = sum(entry.total for entry in ledger.entries)
    tiles = np.arange(executable.tiles)
    tensors, fullest_step = _memory(executable)
    tables = {
        "supersteps": _supersteps(executable, ledger, labels),
        "timeline": _timeline(ledger, labels),
        "steps": _steps(executable, labels, traffic),
        "tiles": pa.table(
            {
                "tile": tiles,
                "ipu": tiles // machine.tiles_per_ipu,
                "compute_cycles": ledger.tile_cycles.copy(),
                "peak_bytes": memory.peak.astype(np.int64),
                "overhead_bytes": memory.overhead.astype(np.int64),
            }
        ),
        "memory": tensors,
        "links": _links(executable, ledger),
        "residuals": _residuals(series),
        "work": _work(ledger),
        "exchanges": _exchanges(traffic),
    }
    summary = {
        "status": facts["status"],
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "tiles": executable.tiles,
        "ipus": machine.ipus or 1,
        "supersteps": sum(entry.count for entry in ledger.entries if isinstance(steps[entry.step], Superstep)),
        "cycles": cycles,
        "device_seconds": cycles / machine.clock,
        "range": ledger.time_range(executable).summary(),
        "peak_tile_bytes": int(memory.peak.max()),
        "tile_bytes": machine.tile_bytes,
        "fullest_tile": int(memory.peak.argmax()),
        "fullest_step": fullest_step,
        **facts,
        "machine": machine.model_dump(mode="json"),
        "versions": _versions(),
    }
    return Record(summary, tables)


def _versions() -> dict[str, str]:
    loaded = (name for name in ("ipusim", "numpy", "scipy", "pyarrow", "llvmlite", "ray") if name in sys.modules)
    return {name: sys.modules[name].__version__ for name in loaded} | {"python": platform.python_version()}


def _table(columns: Mapping[str, pa.DataType], rows: Iterable[Sequence[Any]]) -> pa.Table:
    values = list(zip(*rows, strict=True)) or [()] * len(columns)
    return pa.table({name: pa.array(v, kind) for (name, kind), v in zip(columns.items(), values, strict=True)})


def _place(where: Location) -> tuple[str, int]:
    return as_unicode(where.shortened().file), where.line


def _source(where: Location) -> str:
    return as_unicode(where.text()[:_MAX_SOURCE_CHARACTERS])


def _label(step: Step) -> _Label:
    if isinstance(step, Superstep):
        kind = "superstep"
        name = step.name
    elif isinstance(step, Transfer):
        kind = "host" if "host" in (step.source.space, step.target.space) else "remote"
        name = f"copy {step.source.name} to {step.target.name}"
    elif isinstance(step, HostCall):
        kind = "host"
        name = "callback"
    else:
        kind = name = "clock" if isinstance(step, ReadClock) else "control"
    return _Label(kind, as_unicode(name), as_unicode("/".join(step.stage)), *_place(step.where))


def _origin(step: Step) -> tuple[str, str, int, str]:
    """Its stage, file, line and source."""
    return as_unicode("/".join(step.stage)), *_place(step.where), _source(step.where)


def _traffic(step: Step) -> Traffic | None:
    return step.traffic if isinstance(step, Superstep) else None


def _steps(executable: Executable, labels: list[_Label], traffic: list[Traffic]) -> pa.Table:
    """An exchange shares a superstep with the compute before it, but often comes from another stage and line."""
    plan_numbers: dict[Traffic | None, int] = {plan: number for number, plan in enumerate(traffic)}

    def row(number: int, step: Step) -> tuple[Any, ...]:
        label = labels[number]
        live_bytes = executable.memory.fullest[number]
        plan = plan_numbers.get(_traffic(step))
        exchange = step.exchange if isinstance(step, Superstep) and step.exchange else step
        ipu_bytes = None
        if isinstance(step, Transfer | HostCall):
            ipu_bytes = transferred(step, executable.machine, executable.tiles).ipu_bytes.tolist()
        return number, label.kind, label.name, *_origin(step), live_bytes, plan, *_origin(exchange), ipu_bytes

    origin = {"stage": _TEXT, **_PLACE, "source": _TEXT}
    columns = {"step": _INT, "kind": _TEXT, "name": _TEXT, **origin, "live_bytes": _INT, "exchange_plan": _INT}
    columns |= {f"exchange_{name}": kind for name, kind in origin.items()}
    columns["ipu_bytes"] = pa.list_(_INT)
    return _table(columns, (row(number, step) for number, step in enumerate(executable.steps)))


def _supersteps(executable: Executable, ledger: Ledger, labels: list[_Label]) -> pa.Table:
    def row(entry: Entry) -> tuple[Any, ...]:
        label = labels[entry.step]
        count = entry.count
        # A merged entry has already summed the compute of its executions, which differ.
        compute = entry.compute if entry.merged else entry.compute * count
        cycles = compute, entry.exchange * count, entry.sync * count, entry.transfer * count
        traffic = _traffic(executable.steps[entry.step])
        moved = traffic.bytes if traffic else entry.transferred
        slowest = entry.slowest_tile if label.kind == "superstep" and not entry.merged else None
        return entry.step, *label, count, *cycles, moved * count, slowest, entry.merged

    columns = {"step": _INT, "kind": _TEXT, "name": _TEXT, "stage": _TEXT, **_PLACE, "count": _INT}
    columns |= {f"{phase}_cycles": _INT for phase in PHASES}
    columns |= {"bytes": _INT, "slowest_tile": _INT, "merged": _FLAG}
    return _table(columns, map(row, ledger.entries))


def _timeline(ledger: Ledger, labels: list[_Label]) -> pa.Table:
    rows = {entry: row for row, entry in enumerate(ledger.entries)}
    # An entry that has left the ledger is now part of its step's merged one, which this order puts last.
    merged_rows = {entry.step: rows[entry] for entry in sorted(rows, key=lambda entry: entry.merged)}

    def figures(entry: Entry) -> tuple[int, ...]:
        row = rows.get(entry, merged_rows[entry.step])
        return row, entry.step, entry.compute, entry.exchange, entry.sync, entry.transfer

    # The timeline repeats a few entries many times.
    distinct = {entry: number for number, entry in enumerate(dict.fromkeys(ledger.timeline))}
    table = np.array([figures(entry) for entry in distinct], np.int64).reshape(-1, 2 + len(PHASES))
    row, step, *cycles = table[[distinct[entry] for entry in ledger.timeline]].T
    is_superstep = np.array([label.kind == "superstep" for label in labels])[step]
    total = np.sum(cycles, axis=0)
    columns = {"superstep": _sums_before(is_superstep), "step": step, "row": row, "start": _sums_before(total)}
    columns |= {f"{phase}_cycles": column for phase, column in zip(PHASES, cycles, strict=True)}
    return pa.table(columns)


def _sums_before(values: np.ndarray) -> np.ndarray:
    """[3, 4, 5] gives [0, 3, 7]."""
    return np.cumsum(values) - values


def _memory(executable: Executable) -> tuple[pa.Table, int]:
    """Also gives the step at which the fullest tile is fullest."""
    memory = executable.memory
    tile = int(memory.peak.argmax())
    footprints = _footprints(executable, tile)

    def held_at(step: int) -> int:
        return sum(footprints[variable].on_fullest for variable in executable.live_at(step))

    # In some of these steps, another tile may be the one that is as full.
    candidates = np.flatnonzero(memory.fullest == memory.peak[tile]).tolist()
    fullest_step = max(candidates, key=held_at)
    live = set(executable.live_at(fullest_step))

    def row(variable: Variable) -> tuple[Any, ...]:
        what = as_unicode(variable.name), str(variable.dtype), variable.layout.size, variable.space
        return *what, *_place(variable.where), *footprints[variable], variable in live, variable.pinned

    columns = {"tensor": _TEXT, "dtype": _TEXT, "elements": _INT, "space": _TEXT, **_PLACE, "total_bytes": _INT}
    columns |= {"max_tile_bytes": _INT, "fullest_tile_bytes": _INT, "live_at_peak": _FLAG, "always_live": _FLAG}
    return _table(columns, map(row, footprints)), fullest_step


def _footprints(executable: Executable, fullest_tile: int) -> dict[Variable, _Footprint]:
    footprints = {}
    by_size: dict[tuple[str, int], _Footprint] = {}
    for variable in executable.slots:
        size = variable.layout.extent_key, variable.dtype.itemsize
        if size not in by_size:
            on_tiles = bytes_on(variable, range(executable.tiles))
            by_size[size] = _Footprint(int(on_tiles.sum()), int(on_tiles.max()), int(on_tiles[fullest_tile]))
        footprints[variable] = by_size[size]
    for variable in executable.variables:
        if variable.space != "tile":
            footprints[variable] = _Footprint(variable.layout.size * variable.dtype.itemsize)
    return footprints


def _links(executable: Executable, ledger: Ledger) -> pa.Table:
    uses = Counter[Traffic]()
    for entry in ledger.entries:
        if traffic := _traffic(executable.steps[entry.step]):
            uses[traffic] += entry.count
    ipus = executable.machine.ipus_for(executable.tiles)
    total = np.zeros((ipus, ipus), np.int64)
    for traffic, count in uses.items():
        np.add.at(total, (traffic.links[:, 0], traffic.links[:, 1]), traffic.links[:, 2] * count)
    source, target = np.nonzero(total)
    return pa.table({"source_ipu": source, "target_ipu": target, "bytes": total[source, target]})


def _residuals(series: Sequence[Series]) -> pa.Table:
    columns = {"solver": _TEXT, "type": _TEXT, "solve": _INT, "iteration": _INT, "total_iterations": _INT}
    columns |= {"residual": pa.float64(), "cycles": _INT}
    return _table(columns, (row for each in series for row in _residual_rows(each)))


def _residual_rows(series: Series) -> Iterator[tuple[Any, ...]]:
    """Iterations 0 1 1 2 0 1 make five rows, of solves 0 0 0 1 1 and with totals of 0 1 2 2 3."""
    iterations = np.array([entry[0] for entry in series.entries], np.int64)
    # A solver reports an iteration again when it has checked the true residual, and the last word counts.
    is_last_word = np.diff(iterations, append=-1) != 0
    kept = np.flatnonzero(is_last_word | (iterations == 0))
    solves = np.cumsum(iterations[kept] == 0) - 1
    totals = np.cumsum(iterations[kept] > 0)
    evenly_spread = np.linspace(0, len(kept) - 1, min(len(kept), MAX_RESIDUALS))
    for at in evenly_spread.round().astype(int):
        index = int(kept[at])
        residual = float(series.entries[index][1])
        yield series.solver, series.type, solves[at], iterations[index], totals[at], residual, series.times.get(index)


def _work(ledger: Ledger) -> pa.Table:
    contenders = [_contenders(entry.work.reshape(-1, len(RESOURCES))) for entry in ledger.entries]
    work = np.concatenate([np.zeros((0, len(RESOURCES)), np.int64), *contenders])
    counts = np.array([len(each) for each in contenders], np.int64)
    rows = np.repeat(np.arange(len(contenders)), counts)
    return pa.table({"row": rows} | dict(zip(RESOURCES, work.T, strict=True)))


def _contenders(work: np.ndarray) -> np.ndarray:
    """Drops tiles that did no more of anything than some other tile: they are not the slowest at any prices."""
    kept: list[np.ndarray] = []
    while len(work) > 1 and len(kept) < _MAX_PRUNING_ROUNDS:
        busiest = work[work.sum(axis=1).argmax()]
        kept.append(busiest[None])
        work = work[(work > busiest).any(axis=1)]
    return np.concatenate([*kept, work])


def _exchanges(traffic: list[Traffic]) -> pa.Table:
    arrays = (
        (number, field.name, np.asarray(getattr(plan, field.name), np.int64))
        for number, plan in enumerate(traffic)
        for field in dataclasses.fields(plan)
    )
    columns = {"exchange_plan": _INT, "field": _TEXT, "shape": pa.list_(_INT), "values": pa.list_(_INT)}
    return _table(columns, ((number, name, array.shape, array.reshape(-1)) for number, name, array in arrays))
