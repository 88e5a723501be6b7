"""`ipusim validate`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from ipusim.errors import DoesNotFitError, InputError, IpusimError

__all__ = ["register"]


def register(app: typer.Typer) -> None:
    app.command()(validate)


def validate(
    cases: Annotated[
        Path | None,
        typer.Argument(metavar="[CASES.json]", help="A JSON list of measurements. By default, the published ones."),
    ] = None,
    machine: Annotated[str | None, typer.Option(metavar="NAME|FILE", help="Use this machine for every case.")] = None,
    family: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this family. May be repeated.")] = None,
    estimates: Annotated[
        bool, typer.Option("--estimates", help="Compare with PopLibs' own estimates, which are not hardware.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list instead of a table.")] = False,
) -> None:
    """Compare the cost model's predictions with measurements."""
    from rich.console import Console
    from rich.progress import track

    from ipusim.machine import Machine
    from ipusim.validation import compare, is_covered, read_cases, tables, why_left_out
    from ipusim.validation.cases import ESTIMATES, MEASUREMENTS
    from ipusim.validation.comparison import family_of

    if cases and estimates:
        raise InputError("--estimates reads the estimates that come with ipusim. Give either it or a file.")
    path = cases or (ESTIMATES if estimates else MEASUREMENTS)
    listed = read_cases(path)
    hardware = Machine.load(machine) if machine else None
    if family:
        present = dict.fromkeys(filter(None, map(family_of, listed)))
        if unknown := [name for name in family if name not in present]:
            raise InputError(f"{path.name} has no family {unknown[0]!r}. It has: {', '.join(present) or 'none'}.")
        listed = [case for case in listed if family_of(case) in family]

    reasons = {case.id: reason for case in listed if (reason := why_left_out(case))}
    covered = [case for case in listed if not why_left_out(case)]
    rows = []
    failures = 0
    console = Console(stderr=True)
    for case in track(covered, "Predicting", console=console, transient=True, disable=not console.is_terminal):
        try:
            rows.append(compare(case, hardware))
        except IpusimError as problem:
            # IPUModel gives cycles whether or not a program fits.
            if isinstance(problem, DoesNotFitError) and not is_covered(case):
                reasons[case.id] = "with ipusim.ops it needs more memory than a tile has"
            else:
                print(f"Error: {path}: case {case.id!r}: {problem}", file=sys.stderr)
                failures += 1

    print(json.dumps([row.summary() for row in rows], indent=2) if as_json else tables.results(rows))
    if reasons:
        print(tables.left_out(reasons, len(listed)), file=sys.stderr)
    if path == MEASUREMENTS and not family:
        print("`ipusim validate --estimates` compares with PopLibs' own estimates.", file=sys.stderr)
    if failures:
        raise InputError(f"{failures} of {len(covered)} cases could not be predicted.")
