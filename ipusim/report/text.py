"""Records as text for a terminal."""

from collections.abc import Sequence
from typing import Any

from ipusim.report import views
from ipusim.report.ranges import time_range
from ipusim.runtime.records import Record
from ipusim.runtime.records.tables import PHASES
from ipusim.solvers.outcome import counted

_TOP = 8


def summarise(record: Record) -> str:
    """The outcome, and the stages, lines and tensors that take the most."""
    summary = record.summary
    ran = summary["status"] != "compiled"
    facts = [("Outcome", views.outcome(record))]
    facts += [("Error", line) for line in summary.get("error", "").splitlines()[:1]]
    facts.append(("Problem", f"{views.title(record)} on {views.device(record)}"))
    if summary.get("config"):
        facts.append(("Solver", views.method(summary["config"])))
    if summary.get("residual") is not None:
        facts.append(("True residual", f"{summary['residual']:.2e}"))
    if summary.get("iterations"):
        facts.append(("Iterations", f"{summary['iterations']:,} ({summary['krylov_iterations']:,} Krylov in all)"))
    if ran:
        work = f"{summary['cycles']:,} cycles, {counted(summary['supersteps'], 'superstep')}"
        facts.append(("Device time", f"{views.duration(summary['device_seconds'])} modelled: {work}"))
    if summary["cycles"]:
        facts.append(("Likely range", str(time_range(record))))
        shares = (f"{name} {c / summary['cycles']:.1%}" for name, c in views.phase_cycles(record).items() if c)
        facts.append(("Spent on", ", ".join(shares)))
    facts.append(("Fullest tile", fullest_tile(record)))
    if "host_seconds" in summary:
        facts.append(("Host time", ", ".join(f"{name} {s:.2f} s" for name, s in summary["host_seconds"].items())))
    if "repriced_from" in summary:
        facts.append(("Re-priced from", summary["repriced_from"]))
    parts = [table(facts, "<<")]
    if summary["cycles"]:
        parts.append(_cycles("Stage", [(row["stage"], row) for row in views.by_stage(record)], summary["cycles"]))
        lines = [(f"{row['file']}:{row['line']}", row) for row in views.by_line(record)]
        parts.append(_cycles("Line", lines, summary["cycles"]))
    return "\n\n".join([*parts, memory(record, _TOP)])


def compare(first: Record, second: Record, names: tuple[str, str] = ("A", "B")) -> str:
    """Two runs side by side, with the ratio of the second to the first."""
    compared = views.comparison(first, second)
    rows = [("", *names, "Ratio")]
    for label, describe in (("Outcome", views.outcome), ("Problem", views.title), ("Device", views.device)):
        rows.append((label, describe(first), describe(second), ""))
    rows += [_pair(label, a, b, label.endswith("time")) for label, a, b in compared["measures"]]
    stages = [("Device time by stage", *names, "Ratio"), *(_pair(*row, True) for row in compared["stages"][:_TOP])]
    return f"{table(rows, '<>>>')}\n\n{table(stages, '<>>>')}"


def fullest_tile(record: Record) -> str:
    peak, room = record.summary["peak_tile_bytes"], record.summary["tile_bytes"]
    return f"{peak:,} of {room:,} bytes ({peak / room:.0%}), on tile {record.summary['fullest_tile']}"


def memory(record: Record, limit: int) -> str:
    """What the fullest tile holds at its peak. The bytes add up to that peak."""
    live = [row for row in views.tensors(record) if row["live_at_peak"] and row["fullest_tile_bytes"]]
    rows = [
        (
            row["fullest_tile_bytes"],
            row["tensor"] + f" ×{row['members']}" * (row["members"] > 1),
            row["dtype"],
            f"{row['file']}:{row['line']}",
        )
        for row in live[:limit]
    ]
    if rest := live[limit:]:
        others = counted(sum(row["members"] for row in rest), "other tensor")
        rows.append((sum(row["fullest_tile_bytes"] for row in rest), others, "", ""))
    rows.append((views.overhead_bytes(record), "code and stack", "", ""))
    peak = record.summary["peak_tile_bytes"]
    header = ("Bytes", "Share", "On the fullest tile", "Type", "Made at")
    return table([header, *((f"{size:,}", f"{size / peak:.1%}", *text) for size, *text in rows)], ">><<<")


def table(rows: Sequence[Sequence[Any]], alignments: str) -> str:
    """Columns aligned by "<" or ">". Control characters in users' names are spelt out."""
    cells = [[views.printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths, strict=True)).rstrip()
        for row in cells
    )


def _cycles(heading: str, rows: list[tuple[str, views.Row]], total: int) -> str:
    phases = [phase for phase in PHASES if phase != "transfer" or any(row["transfer_cycles"] for _, row in rows)]
    lines = [
        (f"{row['cycles'] / total:.1%}", *(f"{row[f'{phase}_cycles']:,}" for phase in phases), label)
        for label, row in rows[:_TOP]
    ]
    return table([("Share", *(phase.title() for phase in phases), heading), *lines], ">" * (len(phases) + 1) + "<")


def _pair(label: str, a: Any, b: Any, is_time: bool) -> tuple[str, str, str, str]:
    def shown(value: Any) -> str:
        if value is None:
            return "-"
        return views.duration(value) if is_time else f"{value:,}" if isinstance(value, int) else f"{value:.2e}"

    return label, shown(a), shown(b), f"{b / a:.3f}" if a and b is not None else ""
