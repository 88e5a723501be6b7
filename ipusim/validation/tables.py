"""The validation's results as text."""

import statistics
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ipusim.validation.comparison import Comparison

_WIDTH = 120


def results(rows: Sequence[Comparison]) -> str:
    """A table for the measurements and one for the estimates, each with its summary."""
    measured = [row for row in rows if row.hardware]
    estimated = [row for row in rows if not row.hardware]
    parts = [_table(measured, "measured")] if measured or not estimated else []
    if estimated:
        parts.append("PopLibs' own estimates, which are not hardware:\n" + _table(estimated, "PopLibs"))
    return "\n\n".join(parts)


def left_out(reasons: Mapping[str, str], listed: int) -> str:
    """The ids of the cases that have no prediction, under their reasons."""
    by_reason = defaultdict(list)
    for name, reason in reasons.items():
        by_reason[reason].append(_printable(name))
    lines = [f"Left out {len(reasons)} of {listed} cases:"]
    for reason, names in by_reason.items():
        lines.append(f"  {len(names)}: {reason}")
        lines += textwrap.wrap(
            ", ".join(names), _WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6, break_on_hyphens=False
        )
    return "\n".join(lines)


def _table(rows: Sequence[Comparison], reference: str) -> str:
    names = [_printable(row.id) for row in rows]
    width = max(map(len, ["id", *names]))
    lines = [
        f"{'id':<{width}}  {reference:>10}  {'predicted':>10}  {'unit':<7}  {'error':>7}  {'low':>10}  {'high':>10}"
    ]
    for name, row in zip(names, rows, strict=True):
        error = "" if row.error is None else f"{row.error:+z.1%}"
        values = f"{row.measured:>10.5g}  {row.predicted:>10.5g}  {row.unit:<7}  {error:>7}"
        lines.append(f"{name:<{width}}  {values}  {row.low:>10.5g}  {row.high:>10.5g}")

    judged = [row for row in rows if row.error is not None]
    families = dict.fromkeys(row.family for row in judged)
    if len(families) > 1:
        lines.append("")
        lines += [f"{family}: {_summary([row for row in judged if row.family == family])}" for family in families]
    if judged:
        lines.append(_summary(judged))
    return "\n".join(lines)


def _summary(rows: Sequence[Comparison]) -> str:
    errors = [abs(row.error or 0) for row in rows]
    held = sum(row.low <= row.measured <= row.high for row in rows)
    spread = statistics.median(row.high / row.low for row in rows)
    return (
        f"Cases: {len(rows)}. Median error {statistics.median(errors):.1%}, worst {max(errors):.1%}. "
        f"{held} in range, with a median high / low of {spread:.2f}."
    )


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
