"""`ipusim reprice`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ipusim.errors import InputError

__all__ = ["register"]

# These name parameters of the functions that take the changes, so they cannot be passed on as keys of a machine.
_PARAMETERS = ("record", "machine", "source")


def register(app: typer.Typer) -> None:
    app.command()(reprice)


def reprice(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The record of a completed run.")],
    machine: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="The new machine.", show_default="the recorded one")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change it: clock=2e9, exchange.link_rate=64e9. Repeatable."),
    ] = None,
    native_float64: Annotated[bool, typer.Option("--native-float64", help="Give it float64 hardware.")] = False,
    output: Annotated[
        Path | None, typer.Option("-d", "--profile", metavar="DIR", help="Save the re-priced record.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the re-priced summary as JSON.")] = False,
) -> None:
    """Work out a recorded run's device time on a changed machine, without running it again."""
    from ipusim import report

    assignments = list(settings or ())
    if native_float64:
        assignments.append("compute.native_float64=true")
    changes = _changes(assignments)
    if machine is None and not changes:
        raise InputError("Say what changes, with --machine, --set or --native-float64.")
    if output and output.resolve() == directory.resolve():
        raise InputError(f"{output} holds the original run. Save the re-priced record in another directory.")
    record = report.Record.load(directory)
    repriced = report.reprice(record, machine, **changes)
    if output:
        repriced.save(output)
    if as_json:
        print(json.dumps(repriced.summary, indent=2))
    else:
        print(report.compare(record, repriced, ("Recorded", "Re-priced")))


def _changes(settings: list[str]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        *sections, last = key.split(".")
        place = changes
        for section in sections:
            place = place.setdefault(section, {}) if isinstance(place, dict) else None
        is_assignment = equals and last and isinstance(place, dict)
        if not is_assignment or key.partition(".")[0] in _PARAMETERS:
            raise InputError(f"--set takes a machine's key and a value, such as clock=2e9, not '{setting}'.")
        try:
            place[last] = json.loads(text)
        except ValueError:
            place[last] = text
    return changes
