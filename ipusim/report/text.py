"""Records and studies as text for a terminal."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from ipusim.report import findings, studies, views
from ipusim.report.comparing import Comparison, Measure
from ipusim.report.ranges import known_range
from ipusim.report.wording import counted, duration, printable
from ipusim.runtime.records import Record
from ipusim.runtime.records.tables import PHASES

_TOP = 8


def summarise(record: Record) -> str:
    """The outcome and any warnings, and the stages, lines and tensors that take the most."""
    parts = [table(_facts(record), "<<")]
    if total := record.summary["cycles"]:
        stages = [(row["stage"], row) for row in views.by_stage(record)]
        lines = [(f"{row['file']}:{row['line']}", row) for row in views.by_line(record)]
        parts.append(_cycles("Stage, without the stages inside it", stages, total))
        parts.append(_cycles("Line", lines, total))
    parts.append(memory(record, _TOP))
    return "\n\n".join(parts)


def compare(first: Record, second: Record, names: tuple[str, str] = ("A", "B")) -> str:
    """Which of two runs is faster, if that can be said, and their figures with the ratio of the second to the first."""
    comparison = Comparison(first, second, names)
    verdict = printable(" ".join([comparison.verdict(), *comparison.remarks()]))
    runs = []
    for label, name, record in zip(comparison.labels, names, comparison.records, strict=True):
        details = [name] if name != label else []
        details.append(f"{views.outcome(record)}: {views.title(record)} on {views.device(record)}")
        details.append(views.method(record.summary.get("config", {})))
        details += findings.warnings(record)
        runs += [("" if number else label, detail) for number, detail in enumerate(filter(None, details))]
    parts = [verdict, table(runs, "<<"), _measures("", comparison, comparison.measures())]
    if stages := comparison.stages():
        parts.append(_measures("Device time by stage, without the stages inside it", comparison, stages[:_TOP]))
    return "\n\n".join(parts)


def study(results: pa.Table) -> str:
    """The rows of a sweep or of a scaling study."""
    listings = studies.listings(results)
    tables = {name: table([each.headings, *each.rows], each.alignments) for name, each in listings.items()}
    if not studies.is_scaling(results):
        return "".join(tables.values())
    heading = printable(f"{studies.title(results)}: {studies.subject(results)}. Times are modelled.")
    return "\n\n".join([heading, *(f"{name}\n{rows}" for name, rows in tables.items())])


def fullest_tile(record: Record) -> str:
    summary = record.summary
    peak = summary["peak_tile_bytes"]
    room = summary["tile_bytes"]
    return f"{peak:,} of {room:,} bytes ({peak / room:.0%}), on tile {summary['fullest_tile']}"


def memory(record: Record, limit: int) -> str:
    """What the fullest tile holds at its peak. The bytes add up to that peak."""
    peak = record.summary["peak_tile_bytes"]

    def line(size: int, name: str, dtype: str = "", place: str = "") -> tuple[str, ...]:
        return f"{size:,}", f"{size / peak:.1%}", name, dtype, place

    live = [row for row in views.tensors(record) if row["live_at_peak"] and row["fullest_tile_bytes"]]
    lines: list[tuple[str, ...]] = [("Bytes", "Share", "On the fullest tile", "Type", "Made at")]
    for row in live[:limit]:
        place = f"{row['file']}:{row['line']}"
        lines.append(line(row["fullest_tile_bytes"], views.tensor_name(row), row["dtype"], place))
    if rest := live[limit:]:
        others = counted(sum(row["members"] for row in rest), "other tensor")
        lines.append(line(sum(row["fullest_tile_bytes"] for row in rest), others))
    lines.append(line(views.overhead_bytes(record), "code and stack"))
    return table(lines, ">><<<")


def table(rows: Sequence[Sequence[Any]], alignments: str) -> str:
    """Columns aligned by "<" or ">". Control characters in users' names are spelt out."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = [f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def _facts(record: Record) -> list[tuple[str, str]]:
    summary = record.summary
    facts = [("Outcome", views.outcome(record))]
    if error := findings.error(record):
        facts += [("" if number else "Error", line) for number, line in enumerate(error.splitlines())]
    facts += [("Note", warning) for warning in findings.warnings(record)]
    facts.append(("Problem", f"{views.title(record)} on {views.device(record)}"))
    if method := views.method(summary.get("config", {})):
        facts.append(("Solver", method))
    if summary.get("residual") is not None:
        facts.append(("True residual", f"{summary['residual']:.2e}"))
    if summary.get("iterations"):
        facts.append(("Iterations", views.iterations(summary)))
    if summary["status"] != "compiled":
        work = f"{summary['cycles']:,} cycles, {counted(summary['supersteps'], 'superstep')}"
        facts.append(("Device time", f"{duration(summary['device_seconds'])} modelled: {work}"))
    if likely := known_range(record):
        facts.append(("Likely range", str(likely)))
    if summary["cycles"]:
        facts.append(("Spent on", views.phase_shares(record)))
    if superstep := findings.costliest_superstep(record):
        facts.append(("Costliest superstep", superstep))
    facts.append(("Fullest tile", fullest_tile(record)))
    if "host_seconds" in summary:
        times = [f"{phase} {seconds:.2f} s" for phase, seconds in summary["host_seconds"].items()]
        facts.append(("Host time", ", ".join(times)))
    if "repriced_from" in summary:
        facts.append(("Re-priced from", summary["repriced_from"]))
    return facts


def _cycles(heading: str, rows: list[tuple[str, views.Row]], total: int) -> str:
    has_transfers = any(row["transfer_cycles"] for _, row in rows)
    phases = [phase for phase in PHASES if phase != "transfer" or has_transfers]
    lines = [("Share", *map(str.title, phases), heading)]
    for label, row in rows[:_TOP]:
        cycles = [f"{row[f'{phase}_cycles']:,}" for phase in phases]
        lines.append((f"{row['cycles'] / total:.1%}", *cycles, label))
    return table(lines, ">" * (len(phases) + 1) + "<")


def _measures(heading: str, comparison: Comparison, measures: list[Measure]) -> str:
    has_ratios = any(measure.ratio is not None for measure in measures)
    lines: list[tuple[str, ...]] = [(heading, *comparison.labels, "Ratio" if has_ratios else "")]
    for measure in measures:
        ratio = "" if measure.ratio is None else f"{measure.ratio:.3f}"
        lines.append((measure.label, *measure.shown(), ratio))
    return table(lines, "<>>>")
