"""`ipusim validate`."""

import json
import statistics
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ipusim.errors import InputError, IpusimError

__all__ = ["register"]


def register(app: typer.Typer) -> None:
    app.command()(validate)


def validate(
    cases: Annotated[Path, typer.Argument(metavar="CASES.json", help="A JSON list of measurements from real IPUs.")],
    machine: Annotated[str | None, typer.Option(metavar="NAME|FILE", help="Use this machine for every case.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list instead of a table.")] = False,
) -> None:
    """Compare the cost model's predictions with measurements."""
    from ipusim.machine import Machine
    from ipusim.validation import is_covered, predict, read_cases
    from ipusim.validation.families import FAMILY_NAMES

    listed, hardware = read_cases(cases), Machine.load(machine) if machine else None
    covered = [case for case in listed if is_covered(case)]
    rows: list[dict[str, Any]] = []
    for case in covered:
        try:
            predicted = predict(case, hardware)
        except IpusimError as problem:
            print(f"Error: {cases}: case {case.id!r}: {problem}", file=sys.stderr)
            continue
        error = predicted / case.value - 1 if case.value else None
        rows.append({"id": case.id, "measured": case.value, "predicted": predicted, "unit": case.unit, "error": error})
    print(json.dumps(rows, indent=2) if as_json else _table(rows))
    if len(covered) < len(listed):
        print(
            f"Left out {len(listed) - len(covered)} of {len(listed)} cases: they are not first-hand measurements, "
            f"or their ids start with none of {', '.join(FAMILY_NAMES)}.",
            file=sys.stderr,
        )
    if len(rows) < len(covered):
        raise InputError(f"{len(covered) - len(rows)} of {len(covered)} cases could not be predicted.")


def _table(rows: list[dict[str, Any]]) -> str:
    names = [row["id"] if row["id"].isprintable() else repr(row["id"]) for row in rows]
    width = max(map(len, ["id", *names]))
    lines = [f"{'id':<{width}}  {'measured':>10}  {'predicted':>10}  {'unit':<7}  {'error':>7}"]
    for name, row in zip(names, rows, strict=True):
        error = "" if row["error"] is None else f"{row['error']:+z.1%}"
        lines.append(
            f"{name:<{width}}  {row['measured']:>10.5g}  {row['predicted']:>10.5g}  {row['unit']:<7}  {error:>7}"
        )
    if errors := [abs(row["error"]) for row in rows if row["error"] is not None]:
        lines.append(f"Cases: {len(errors)}. Median error {statistics.median(errors):.1%}, worst {max(errors):.1%}.")
    return "\n".join(lines)
