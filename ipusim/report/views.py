"""The figures that the text, the page and the charts all show, drawn from records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ipusim.report.wording import counted
from ipusim.runtime.records import Record
from ipusim.runtime.records.tables import PHASES

NO_STAGE = "(no stage)"
CYCLE_COLUMNS = tuple(f"{phase}_cycles" for phase in PHASES)
Row = dict[str, Any]

# An exchange shares a superstep with the compute before it, but these belong to the place that asked for the exchange.
_EXCHANGE_AMOUNTS = ("bytes", "exchange_cycles", "sync_cycles")


@dataclass(frozen=True)
class Span:
    """A stretch of the timeline within one stage: a transfer, a superstep, or either half of one.

    `superstep` is None for a transfer. `cycles` has those of each phase.
    """

    superstep: int | None
    step: int
    name: str
    stage: str
    where: str
    cycles: tuple[int, ...]


def missed_tolerance(facts: Row) -> bool:
    """Whether a solve had a tolerance and did not meet it. `facts` is a record's summary or a row of a study."""
    return bool(facts.get("has_tolerance") and not facts.get("converged"))


def overflows(record: Record) -> bool:
    return bool(record.summary["peak_tile_bytes"] > record.summary["tile_bytes"])


def title(record: Record) -> str:
    return str(record.summary.get("problem", "Program"))


def method(config: dict[str, Any]) -> str:
    """A config's nest of solvers, outermost first."""
    if config.get("benchmark") == "spmv":
        return "spmv"
    names = []
    solver = config.get("solver")
    while solver:
        names.append(solver["type"])
        solver = next((value for value in solver.values() if isinstance(value, dict) and "type" in value), None)
    return " › ".join(names)


def device(record: Record) -> str:
    summary = record.summary
    return f"{counted(summary['tiles'], 'tile')} of {counted(summary['ipus'], 'IPU')} ({summary['machine']['name']})"


def outcome(record: Record) -> str:
    summary = record.summary
    if summary["status"] == "compiled":
        return "does not fit" if overflows(record) or "error" in summary else "compiled, not run"
    if summary["status"] == "running":
        return "still running, or killed"
    if summary["status"] != "completed":
        return str(summary["status"])
    reason = summary.get("reason", "completed")
    return f"not converged: {reason}" if missed_tolerance(summary) else str(reason)


def iterations(facts: Row) -> str:
    """The count that people compare, which is that of Krylov iterations, and the outermost solver's if that differs."""
    outer = facts["iterations"]
    krylov = facts["krylov_iterations"]
    if krylov and krylov != outer:
        return f"{krylov:,} Krylov, in {counted(outer, 'outer iteration')}"
    return f"{outer:,}"


def phase_cycles(record: Record) -> dict[str, int]:
    return {phase: sum(record["supersteps"][f"{phase}_cycles"].to_pylist()) for phase in PHASES}


def phase_shares(record: Record) -> str:
    total = record.summary["cycles"]
    return ", ".join(f"{phase} {cycles / total:.1%}" for phase, cycles in phase_cycles(record).items() if cycles)


def used_phases(*records: Record) -> list[str]:
    return [phase for phase in PHASES if any(phase_cycles(record)[phase] for record in records)]


def tile_cycles(record: Record) -> np.ndarray | None:
    """Each tile's cycles of compute. A record has none if it did not run, or was given new prices for compute."""
    column = record["tiles"]["compute_cycles"]
    return None if column.null_count or not record.summary["cycles"] else np.asarray(column.to_numpy())


def by_stage(record: Record) -> list[Row]:
    """Each stage's own `cycles`, and in `nested_cycles` those together with the stages inside it."""
    rows = _cycles_by(record, ("stage",))
    for row in rows:
        row["stage"] = row["stage"] or NO_STAGE
    nested = nested_cycles(rows)
    return [row | {"nested_cycles": nested[row["stage"]]} for row in rows]


def nested_cycles(stages: list[Row]) -> dict[str, int]:
    """For every stage, also one with no work of its own, its cycles together with those of the stages inside it."""
    totals: dict[str, int] = {}
    for row in stages:
        names = row["stage"].split("/")
        for depth in range(len(names)):
            path = "/".join(names[: depth + 1])
            totals[path] = totals.get(path, 0) + row["cycles"]
    return totals


def by_line(record: Record) -> list[Row]:
    return _cycles_by(record, ("file", "line", "source"))


def short_place(row: Row, parts: int) -> str:
    """A row's line, after the last so many parts of its file's path."""
    return f"{'/'.join(row['file'].split('/')[-parts:])}:{row['line']}"


def tensors(record: Record) -> list[Row]:
    """Those that the fullest tile holds at its peak come first. Namesakes from one line are added up."""
    keys = ("tensor", "dtype", "space", "file", "line", "live_at_peak")
    rows = _totals(record["memory"].to_pylist(), keys, ("fullest_tile_bytes", "total_bytes"))
    return sorted(rows, key=lambda row: (not row["live_at_peak"], -row["fullest_tile_bytes"], -row["total_bytes"]))


def tensor_name(row: Row) -> str:
    return f"{row['tensor']} ×{row['members']}" if row["members"] > 1 else str(row["tensor"])


def overhead_bytes(record: Record) -> int:
    return int(record["tiles"]["overhead_bytes"][record.summary["fullest_tile"]].as_py())


def solver_histories(record: Record) -> dict[str, list[Row]]:
    """The rows of the table `residuals` for each solver, by its path. The outermost comes first."""
    histories: dict[str, list[Row]] = {}
    for row in record["residuals"].to_pylist():
        histories.setdefault(row["solver"], []).append(row)
    return histories


def busiest_history(histories: dict[str, list[Row]]) -> list[Row]:
    """That of the solver which did the most iterations."""
    return max(histories.values(), key=lambda rows: rows[-1]["total_iterations"], default=[])


def spans(record: Record) -> Iterator[Span]:
    """The timeline. As in the tables, an exchange and its sync stand under the stage that asked for the exchange."""
    steps = record["steps"].to_pylist()
    for item in record["timeline"].to_pylist():
        step = steps[item["step"]]
        number = item["superstep"] if step["kind"] == "superstep" else None
        compute, *others = (item[column] for column in CYCLE_COLUMNS)
        own = number, item["step"], step["name"], step["stage"], f"{step['file']}:{step['line']}"
        if step["exchange_stage"] == step["stage"]:
            yield Span(*own, (compute, *others))
            continue
        if compute:
            yield Span(*own, (compute, 0, 0, 0))
        where = f"{step['exchange_file']}:{step['exchange_line']}"
        yield Span(number, item["step"], "exchange", step["exchange_stage"], where, (0, *others))


def _cycles_by(record: Record, keys: Sequence[str]) -> list[Row]:
    """The cycles and bytes of each group of steps, costliest first."""
    steps = record["steps"].to_pylist()
    amounts = ("bytes", *CYCLE_COLUMNS)
    parts = []
    for row in record["supersteps"].to_pylist():
        step = steps[row["step"]]
        own_place = {key: step[key] for key in keys}
        exchange_place = {key: step[f"exchange_{key}"] for key in keys}
        own = {name: row[name] for name in amounts}
        if exchange_place != own_place:
            moved = {name: row[name] if name in _EXCHANGE_AMOUNTS else 0 for name in amounts}
            parts.append(exchange_place | moved)
            own |= dict.fromkeys(_EXCHANGE_AMOUNTS, 0)
        parts.append(own_place | own)
    groups = _totals(parts, keys, amounts)
    for group in groups:
        group["cycles"] = sum(group[column] for column in CYCLE_COLUMNS)
    return sorted(groups, key=lambda group: -group["cycles"])


def _totals(rows: list[Row], keys: Sequence[str], amounts: Sequence[str]) -> list[Row]:
    """A row for each combination of `keys`, with the sums of `amounts` and the number of its `members`."""
    groups: dict[tuple[Any, ...], Row] = {}
    for row in rows:
        place = {key: row[key] for key in keys}
        group = groups.setdefault(tuple(place.values()), place | dict.fromkeys((*amounts, "members"), 0))
        group["members"] += 1
        for amount in amounts:
            group[amount] += row[amount]
    return list(groups.values())
