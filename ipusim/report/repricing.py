"""The cycles that a recorded run would take on another machine, with the same plan and the same path through it."""

from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ipusim.compiler.costs import pricing
from ipusim.errors import DoesNotFitError, InputError
from ipusim.machine import Machine
from ipusim.report.ranges import time_range
from ipusim.report.recorded_costs import (
    ForeignCostsError,
    bytes_by_ipu,
    recorded_machine,
    traffic_of_steps,
    work_of_rows,
)
from ipusim.runtime.records import Record
from ipusim.runtime.records.tables import PHASES

# These shape the compiled program or its counts of work. So does all of the section `memory`.
PLAN_KEYS = ("tiles_per_ipu", "workers")


def reprice(record: Record, machine: Machine | str | Path | None = None, **changes: Any) -> Record:
    """The record of the same run on `machine` (by default its own), with `changes` as for `Machine.load`."""
    summary = record.summary
    if summary["status"] != "completed":
        raise _refusal(f"its status is '{summary['status']}', so it does not hold a whole run")
    if "clock" in record["steps"]["kind"].to_pylist():
        raise _refusal("the program reads the device's clock, so other prices could change what it does")
    old = recorded_machine(record)
    new = Machine.load(old if machine is None else machine, **changes)
    if changes and "name" not in changes:
        new = new.model_copy(update={"name": f"changed {new.name.removeprefix('changed ')}"})
    new = new.holding(summary["tiles"])
    _check_plan(record, old, new)

    recorded = _cycles_of(record["supersteps"])
    counts = record["supersteps"]["count"].to_numpy()
    merged = record["supersteps"]["merged"].to_numpy()
    same_compute = old.compute == new.compute
    if merged.any() and not same_compute:
        raise _refusal("its work varied too much to be kept in full. Only clock, exchange and link costs can change")

    def totals(prices: np.ndarray) -> np.ndarray:
        cycles = prices * counts[:, None]
        # A merged row's executions differed in their work, so its compute is not one price times a count.
        cycles[merged, 0] = recorded[merged, 0]
        return cycles

    if not np.array_equal(totals(_prices(record, old)), recorded):
        raise ForeignCostsError
    prices = _prices(record, new)
    cycles = totals(prices)
    total = int(cycles.sum())
    tables = record.tables | {"supersteps": _with_cycles(record["supersteps"], cycles)}
    tables |= _retimed(record, prices, merged, total)
    if not same_compute:
        tables["tiles"] = _replaced(record["tiles"], compute_cycles=[None] * summary["tiles"])
        tables["supersteps"] = _replaced(tables["supersteps"], slowest_tile=[None] * len(counts))
    changed = {
        "cycles": total,
        "device_seconds": total / new.clock,
        "ipus": new.ipus,
        "tile_bytes": new.tile_bytes,
        "machine": new.model_dump(mode="json"),
        "repriced_from": summary.get("repriced_from", old.name),
    }
    changed["range"] = time_range(Record(summary | changed, tables)).summary()
    return Record(summary | changed, tables)


def _refusal(cause: str) -> InputError:
    return InputError(f"This run cannot be re-priced: {cause}. Run it again on the machine that you want.")


def _check_plan(record: Record, old: Machine, new: Machine) -> None:
    memory_keys = [f"memory.{name}" for name in type(old.memory).model_fields]
    for key in (*PLAN_KEYS, *memory_keys):
        before, after = map(attrgetter(key), (old, new))
        if before != after:
            raise _refusal(f"its plan depends on '{key}', which is {before} and not {after}")
    remote = sum(row["total_bytes"] for row in record["memory"].to_pylist() if row["space"] == "remote")
    for what, needed, room in (
        ("fullest tile", record.summary["peak_tile_bytes"], new.tile_bytes),
        ("remote memory", remote, new.remote_bytes * (new.ipus or 1)),
    ):
        if needed > room:
            raise DoesNotFitError(
                f"The recorded run does not fit: its {what} needs {needed:,} bytes, and has {room:,}."
            )


def _prices(record: Record, machine: Machine) -> np.ndarray:
    """The cycles of each phase, for one execution of each row of the table `supersteps`."""
    rows = record["supersteps"].to_pylist()
    prices = np.zeros((len(rows), len(PHASES)), np.int64)
    numbers, work = work_of_rows(record)
    np.maximum.at(prices[:, 0], numbers, pricing.compute_cycles(work, machine))
    traffic_of = traffic_of_steps(record)
    exchanges = {
        traffic: (pricing.exchange_cycles(traffic, machine), pricing.sync_cycles(traffic, machine))
        for traffic in set(traffic_of)
    }
    for price, row in zip(prices, rows, strict=True):
        if row["kind"] == "superstep":
            price[1:3] = exchanges[traffic_of[row["step"]]]
        else:
            ipu_bytes = bytes_by_ipu(record, row["step"], row["bytes"] // row["count"])
            price[3] = pricing.transfer_cycles(pricing.Moved(ipu_bytes, row["kind"]), machine)
    return prices


def _retimed(record: Record, prices: np.ndarray, merged: np.ndarray, total: int) -> dict[str, pa.Table]:
    """Residuals' times are exact as far as the timeline goes, and in proportion after that."""
    timeline = record["timeline"]
    residuals = record["residuals"]
    rows = timeline["row"].to_numpy()
    before = _cycles_of(timeline)
    after = prices[rows]
    after[merged[rows], 0] = before[merged[rows], 0]
    old_starts = np.cumsum([0, *before.sum(axis=1)])
    new_starts = np.cumsum([0, *after.sum(axis=1)])
    times = np.interp(residuals["cycles"].to_numpy(), [*old_starts, record.summary["cycles"]], [*new_starts, total])
    return {
        "timeline": _replaced(_with_cycles(timeline, after), start=new_starts[:-1]),
        "residuals": _replaced(residuals, cycles=[None if np.isnan(time) else round(time) for time in times]),
    }


def _cycles_of(table: pa.Table) -> np.ndarray:
    """A column for each phase."""
    return np.column_stack([table[f"{phase}_cycles"].to_numpy() for phase in PHASES])


def _with_cycles(table: pa.Table, cycles: np.ndarray) -> pa.Table:
    return _replaced(table, **{f"{phase}_cycles": column for phase, column in zip(PHASES, cycles.T, strict=True)})


def _replaced(table: pa.Table, **columns: Any) -> pa.Table:
    for name, values in columns.items():
        table = table.set_column(table.column_names.index(name), name, pa.array(values, pa.int64()))
    return table
