"""The figures that the text and the page both show, drawn from records."""

from collections.abc import Sequence
from typing import Any

from ipusim.runtime.records import Record
from ipusim.runtime.records.tables import PHASES
from ipusim.solvers.outcome import counted

NO_STAGE = "(no stage)"
Row = dict[str, Any]


def duration(seconds: float) -> str:
    unit, scale = next(pair for pair in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if seconds * pair[1] >= 1 or pair[1] > 1e3)
    return f"{seconds * scale:,.3f} {unit}"


def printable(text: str) -> str:
    """The text with its control characters spelt out."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def missed_tolerance(facts: Row) -> bool:
    """Whether a solve had a tolerance and did not meet it. `facts` is a record's summary or a row of a study."""
    return bool(facts.get("has_tolerance") and not facts.get("converged"))


def title(record: Record) -> str:
    return str(record.summary.get("problem", "Program"))


def method(config: dict[str, Any]) -> str:
    """A config's nest of solvers, outermost first."""
    names, solver = [], config.get("solver")
    while solver and config.get("benchmark") != "spmv":
        names.append(solver["type"])
        solver = next((value for value in solver.values() if isinstance(value, dict) and "type" in value), None)
    return " › ".join(names) or config.get("benchmark", "")


def device(record: Record) -> str:
    summary = record.summary
    return f"{counted(summary['tiles'], 'tile')} of {counted(summary['ipus'], 'IPU')} ({summary['machine']['name']})"


def outcome(record: Record) -> str:
    summary = record.summary
    if summary["status"] != "completed":
        words = {"running": "still running, or killed", "compiled": "compiled, not run"}
        return str(words.get(summary["status"], summary["status"]))
    failed = summary.get("has_tolerance") and not summary.get("converged")
    return f"{'not converged: ' if failed else ''}{summary.get('reason', 'completed')}"


def phase_cycles(record: Record) -> dict[str, int]:
    return {phase: sum(record["supersteps"][f"{phase}_cycles"].to_pylist()) for phase in PHASES}


def by_stage(record: Record) -> list[Row]:
    return [row | {"stage": row["stage"] or NO_STAGE} for row in _cycles_by(record, ("stage",))]


def by_line(record: Record) -> list[Row]:
    return _cycles_by(record, ("file", "line", "source"))


def tensors(record: Record) -> list[Row]:
    """Those that the fullest tile holds at its peak come first. Namesakes from one line are added up."""
    keys = ("tensor", "dtype", "space", "file", "line", "live_at_peak")
    rows = _totals(record["memory"].to_pylist(), keys, ("fullest_tile_bytes", "total_bytes"))
    return sorted(rows, key=lambda row: (not row["live_at_peak"], -row["fullest_tile_bytes"], -row["total_bytes"]))


def overhead_bytes(record: Record) -> int:
    return int(record["tiles"]["overhead_bytes"][record.summary["fullest_tile"]].as_py())


def comparison(first: Record, second: Record) -> dict[str, list[tuple[str, Any, Any]]]:
    """Rows of (label, first value, second value), for the whole runs and for each stage's device seconds."""
    a, b = _measures(first), _measures(second)
    measures = [(label, a[label], b[label]) for label in a if a[label] or b[label]]
    a, b = (
        {row["stage"]: row["cycles"] / record.summary["machine"]["clock"] for row in by_stage(record)}
        for record in (first, second)
    )
    stages = sorted(a | b, key=lambda stage: -max(a.get(stage, 0), b.get(stage, 0)))
    return {"measures": measures, "stages": [(stage, a.get(stage), b.get(stage)) for stage in stages]}


def _measures(record: Record) -> dict[str, Any]:
    summary = record.summary
    return {
        "Device time": summary["device_seconds"],
        **{f"{name.title()} time": c / summary["machine"]["clock"] for name, c in phase_cycles(record).items()},
        "Cycles": summary["cycles"],
        "Supersteps": summary["supersteps"],
        "Iterations": summary.get("iterations"),
        "Krylov iterations": summary.get("krylov_iterations"),
        "True residual": summary.get("residual"),
        "Bytes on the fullest tile": summary["peak_tile_bytes"],
        "Bytes between IPUs": sum(record["links"]["bytes"].to_pylist()),
    }


def _cycles_by(record: Record, keys: Sequence[str]) -> list[Row]:
    """An exchange and the sync after it are charged to the place that asked for the exchange."""
    steps, columns, parts = record["steps"].to_pylist(), [f"{phase}_cycles" for phase in PHASES], []
    amounts = ("bytes", *columns)
    for row in record["supersteps"].to_pylist():
        step = steps[row["step"]]
        own, other = {key: step[key] for key in keys}, {key: step[f"exchange_{key}"] for key in keys}
        moved = () if own == other else ("bytes", "exchange_cycles", "sync_cycles")
        parts.append(own | {name: 0 if name in moved else row[name] for name in amounts})
        if moved:
            parts.append(other | {name: row[name] if name in moved else 0 for name in amounts})
    rows = _totals(parts, keys, amounts)
    return sorted((row | {"cycles": sum(row[c] for c in columns)} for row in rows), key=lambda row: -row["cycles"])


def _totals(rows: list[Row], keys: Sequence[str], amounts: Sequence[str]) -> list[Row]:
    groups: dict[tuple[Any, ...], Row] = {}
    for row in rows:
        empty = {key: row[key] for key in keys} | dict.fromkeys((*amounts, "members"), 0)
        group = groups.setdefault(tuple(row[key] for key in keys), empty)
        group["members"] += 1
        for amount in amounts:
            group[amount] += row[amount]
    return list(groups.values())
