"""Turns an executable and its ledger into a record. The columns are described in docs/stored-formats.md."""

import dataclasses
import linecache
import os
import platform
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ipusim.compiler.costs.pricing import transferred
from ipusim.compiler.costs.work import RESOURCES
from ipusim.compiler.executable import Executable, Superstep
from ipusim.compiler.memory import bytes_on
from ipusim.compiler.traffic import Traffic
from ipusim.documents import as_unicode
from ipusim.ir.code import Location
from ipusim.ir.program import HostCall, ReadClock, Step, Transfer
from ipusim.runtime.ledger import Entry, Ledger
from ipusim.runtime.records.record import Record

PHASES = ("compute", "exchange", "sync", "transfer")
MAX_RESIDUALS = 20_000
_MAX_PRUNING_ROUNDS = 32
_PACKAGE_PARENT = os.path.join(Path(__file__).parents[3], "")
_INT, _TEXT, _FLAG = pa.int64(), pa.string(), pa.bool_()
_PLACE = {"file": _TEXT, "line": _INT}


@dataclasses.dataclass(frozen=True)
class Series:
    """One solver's entries of (iteration, residual, ...), and the device time of each by its index."""

    solver: str
    type: str
    entries: Sequence[tuple[Any, ...]]
    times: Mapping[int, int]


def make_record(
    executable: Executable, ledger: Ledger | None, series: Sequence[Series], facts: Mapping[str, Any]
) -> Record:
    """With no ledger, the record of a program that has not run. `facts` go into the summary, and include `status`."""
    ledger = ledger or Ledger(np.zeros(executable.tiles, np.int64))
    machine, memory, steps = executable.machine, executable.memory, executable.steps
    traffic = list(dict.fromkeys(step.traffic for step in steps if isinstance(step, Superstep) and step.traffic))
    described = [_describe(step) for step in steps]
    cycles = sum(entry.total for entry in ledger.entries)
    tiles = np.arange(executable.tiles)
    tensors, fullest_step = _memory(executable)
    tables = {
        "supersteps": _supersteps(executable, ledger, described),
        "timeline": _timeline(ledger, described),
        "steps": _steps(executable, described, traffic),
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
    """ipusim's own files are named from the package down, and others from the working directory if they are in it."""
    for base in (_PACKAGE_PARENT, os.path.join(os.getcwd(), "")):
        if where.file.startswith(base):
            return as_unicode(where.file.removeprefix(base)), where.line
    return as_unicode(where.file), where.line


def _describe(step: Step) -> tuple[str, str, str, str, int]:
    """Its kind, name, stage, file and line."""
    if isinstance(step, Superstep):
        kind, name = "superstep", step.name
    elif isinstance(step, Transfer):
        kind = "host" if "host" in (step.source.space, step.target.space) else "remote"
        name = f"copy {step.source.name} to {step.target.name}"
    elif isinstance(step, HostCall):
        kind, name = "host", "callback"
    else:
        kind = name = "clock" if isinstance(step, ReadClock) else "control"
    return kind, as_unicode(name), as_unicode("/".join(step.stage)), *_place(step.where)


def _traffic(step: Step) -> Traffic | None:
    return step.traffic if isinstance(step, Superstep) else None


def _steps(executable: Executable, described: list[Any], traffic: list[Traffic]) -> pa.Table:
    """An exchange shares a superstep with the compute before it, but often comes from another stage and line."""
    numbers: dict[Traffic | None, int] = {plan: number for number, plan in enumerate(traffic)}

    def row(number: int, step: Step) -> tuple[Any, ...]:
        exchange = (step.exchange if isinstance(step, Superstep) else None) or step
        own = number, *described[number], _source(step.where), executable.memory.fullest[number]
        moved = None
        if isinstance(step, Transfer | HostCall):
            moved = transferred(step, executable.machine, executable.tiles).ipu_bytes.tolist()
        return *own, numbers.get(_traffic(step)), *_describe(exchange)[2:], _source(exchange.where), moved

    origin = {"stage": _TEXT, **_PLACE, "source": _TEXT}
    columns = {"step": _INT, "kind": _TEXT, "name": _TEXT, **origin, "live_bytes": _INT, "exchange_plan": _INT}
    columns |= {f"exchange_{name}": kind for name, kind in origin.items()} | {"ipu_bytes": pa.list_(_INT)}
    return _table(columns, (row(*each) for each in enumerate(executable.steps)))


def _source(where: Location) -> str:
    return as_unicode(linecache.getline(where.file, where.line).strip()[:200])


def _supersteps(executable: Executable, ledger: Ledger, described: list[Any]) -> pa.Table:
    def row(entry: Entry) -> tuple[Any, ...]:
        traffic, count = _traffic(executable.steps[entry.step]), entry.count
        cycles = [entry.compute * (1 if entry.merged else count)]
        cycles += [each * count for each in (entry.exchange, entry.sync, entry.transfer)]
        moved = (traffic.bytes if traffic else entry.transferred) * count
        slowest = None if entry.merged or described[entry.step][0] != "superstep" else entry.slowest_tile
        return entry.step, *described[entry.step], count, *cycles, moved, slowest, entry.merged

    columns = {"step": _INT, "kind": _TEXT, "name": _TEXT, "stage": _TEXT, **_PLACE, "count": _INT}
    columns |= {f"{phase}_cycles": _INT for phase in PHASES} | {"bytes": _INT, "slowest_tile": _INT, "merged": _FLAG}
    return _table(columns, map(row, ledger.entries))


def _timeline(ledger: Ledger, described: list[Any]) -> pa.Table:
    rows = {entry: row for row, entry in enumerate(ledger.entries)}
    merged_into = {entry.step: rows[entry] for entry in sorted(rows, key=lambda entry: entry.merged)}
    kinds = {entry: number for number, entry in enumerate(dict.fromkeys(ledger.timeline))}
    values = [(rows.get(e, merged_into[e.step]), e.step, e.compute, e.exchange, e.sync, e.transfer) for e in kinds]
    row, step, *cycles = np.array(values, np.int64).reshape(-1, 6)[[kinds[entry] for entry in ledger.timeline]].T
    counted, total = np.array([kind == "superstep" for kind, *_ in described])[step], np.sum(cycles, axis=0)
    columns = {"superstep": np.cumsum(counted) - counted, "step": step, "row": row, "start": np.cumsum(total) - total}
    return pa.table(columns | {f"{phase}_cycles": column for phase, column in zip(PHASES, cycles, strict=True)})


def _memory(executable: Executable) -> tuple[pa.Table, int]:
    """Also gives the step at which the fullest tile is fullest."""
    tile, everywhere = int(executable.memory.peak.argmax()), range(executable.tiles)
    known: dict[tuple[str, int], tuple[int, int, int]] = {}
    sizes = {}
    for variable in executable.slots:
        key = variable.layout.extent_key, variable.dtype.itemsize
        if key not in known:
            each = bytes_on(variable, everywhere)
            known[key] = int(each.sum()), int(each.max()), int(each[tile])
        sizes[variable] = known[key]
    candidates = np.flatnonzero(executable.memory.fullest == executable.memory.peak[tile]).tolist()
    step = max(candidates, key=lambda step: sum(sizes[v][2] for v in executable.live_at(step)))
    live = set(executable.live_at(step))
    sizes |= {v: (v.layout.size * v.dtype.itemsize, 0, 0) for v in executable.variables if v.space != "tile"}
    columns = {"tensor": _TEXT, "dtype": _TEXT, "elements": _INT, "space": _TEXT, **_PLACE, "total_bytes": _INT}
    columns |= {"max_tile_bytes": _INT, "fullest_tile_bytes": _INT, "live_at_peak": _FLAG, "always_live": _FLAG}
    rows = (
        (as_unicode(v.name), str(v.dtype), v.layout.size, v.space, *_place(v.where), *size, v in live, v.pinned)
        for v, size in sizes.items()
    )
    return _table(columns, rows), step


def _links(executable: Executable, ledger: Ledger) -> pa.Table:
    ipus, uses = executable.machine.ipus_for(executable.tiles), Counter[Traffic | None]()
    for entry in ledger.entries:
        uses[_traffic(executable.steps[entry.step])] += entry.count
    total = np.zeros((ipus, ipus), np.int64)
    for traffic, count in uses.items():
        if traffic:
            np.add.at(total, (traffic.links[:, 0], traffic.links[:, 1]), traffic.links[:, 2] * count)
    source, target = np.nonzero(total)
    return pa.table({"source_ipu": source, "target_ipu": target, "bytes": total[source, target]})


def _residuals(series: Sequence[Series]) -> pa.Table:
    rows = []
    for each in series:
        iteration = np.array([entry[0] for entry in each.entries], np.int64)
        # A solver reports an iteration again when it has checked the true residual, and the last word counts.
        final = np.flatnonzero((np.diff(iteration, append=-1) != 0) | (iteration == 0))
        solve, total = np.cumsum(iteration[final] == 0) - 1, np.cumsum(iteration[final] > 0)
        for at in np.linspace(0, len(final) - 1, min(len(final), MAX_RESIDUALS)).round().astype(int):
            index = int(final[at])
            numbers = solve[at], iteration[index], total[at], float(each.entries[index][1]), each.times.get(index)
            rows.append((each.solver, each.type, *numbers))
    columns = {"solver": _TEXT, "type": _TEXT, "solve": _INT, "iteration": _INT, "total_iterations": _INT}
    return _table(columns | {"residual": pa.float64(), "cycles": _INT}, rows)


def _work(ledger: Ledger) -> pa.Table:
    fronts = [_contenders(entry.work.reshape(-1, len(RESOURCES))) for entry in ledger.entries]
    work = np.concatenate([np.zeros((0, len(RESOURCES)), np.int64), *fronts])
    rows = np.repeat(np.arange(len(fronts)), np.array([len(front) for front in fronts], np.int64))
    return pa.table({"row": rows} | dict(zip(RESOURCES, work.T, strict=True)))


def _contenders(work: np.ndarray) -> np.ndarray:
    """Drops tiles that did no more of anything than some other tile: they are not the slowest at any prices."""
    kept: list[np.ndarray] = []
    while len(work) > 1 and len(kept) < _MAX_PRUNING_ROUNDS:
        kept.append(work[work.sum(axis=1).argmax()][None])
        work = work[(work > kept[-1]).any(axis=1)]
    return np.concatenate([*kept, work])


def _exchanges(traffic: list[Traffic]) -> pa.Table:
    arrays = (
        (number, field.name, np.asarray(getattr(plan, field.name), np.int64))
        for number, plan in enumerate(traffic)
        for field in dataclasses.fields(plan)
    )
    columns = {"exchange_plan": _INT, "field": _TEXT, "shape": pa.list_(_INT), "values": pa.list_(_INT)}
    return _table(columns, ((number, name, array.shape, array.reshape(-1)) for number, name, array in arrays))
