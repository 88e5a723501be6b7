"""`ipusim report`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from ipusim.errors import InputError

__all__ = ["register"]


def register(app: typer.Typer) -> None:
    app.command()(report)


def report(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A run record, as `solve -d DIR` writes.")],
    other: Annotated[Path | None, typer.Option("--compare", metavar="DIR", help="Compare with this run.")] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="The page.", show_default="DIR/report.html")
    ] = None,
    perfetto: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a trace for Perfetto.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the record's summary as JSON.")] = False,
) -> None:
    """Summarise a recorded run, and write it up as one HTML page."""
    from ipusim.report import Record, compare, summarise, write_page, write_trace
    from ipusim.runtime.records.folder import COMPARISON_PAGE, REPORT_PAGE, belongs_to_record

    record, second = Record.load(directory), None if other is None else Record.load(other)
    page = output or (directory.parent if directory.is_file() else directory) / (
        COMPARISON_PAGE if second else REPORT_PAGE
    )
    for path in (page, perfetto):
        if path and belongs_to_record(path):
            raise InputError(f"{path} is part of a run record. Choose another name.")
    if perfetto and perfetto.resolve() == page.resolve():
        raise InputError(f"{perfetto} is where the page goes. Give the trace another name.")
    names = (str(directory), str(other))
    if as_json:
        print(json.dumps(record.summary, indent=2))
    else:
        print(compare(record, second, names) if second else summarise(record), end="\n\n", flush=True)
    write_page(record, page, second, names)
    print(f"Wrote {page}", file=sys.stderr)
    if perfetto:
        write_trace(record, perfetto)
        print(f"Wrote {perfetto}; open it at ui.perfetto.dev", file=sys.stderr)
