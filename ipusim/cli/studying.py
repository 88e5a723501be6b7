"""What `sweep` and `scaling` share: their lists of values, the files that they save, and what they print."""

import json
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ipusim.cli.solve_options import option
from ipusim.errors import InputError, RunError

if TYPE_CHECKING:
    import pyarrow as pa

_PREVIOUS = ".previous.parquet"

Machines = Annotated[
    list[str] | None,
    option("Device", "--machine", metavar="NAME|FILE,...", help="Machines. Repeatable.", show_default="gc200"),
]
Directory = Annotated[
    Path | None, option("Output", "-d", "--directory", metavar="DIR", help="Save the table, a picture and a page.")
]
Picture = Annotated[
    Path | None,
    option("Output", "-o", "--output", metavar="FILE", help="Save the picture as .svg, .pdf or .png, or as .csv."),
]
AsJson = Annotated[bool, option("Output", "--json", help="Print the rows as a JSON list.")]
Address = Annotated[str | None, option("Host", metavar="HOST:PORT", help="Join this Ray cluster.")]


def machine_names(texts: list[str] | None) -> list[str]:
    """The names in lists with commas. A text that is the name of a file is not split."""
    names = []
    for text in texts or ["gc200"]:
        names += [text] if os.path.isfile(text) else [name.strip() for name in text.split(",")]
    return names


def counts(texts: list[str] | None, flag: str, example: str) -> list[int]:
    numbers = []
    for text in texts or ():
        parts = re.split(r"[,\s]+", text.strip(", "))
        if not all(re.fullmatch("[1-9][0-9]{0,8}", part) for part in parts):
            raise InputError(f"{flag} takes positive whole numbers such as {example}, not '{text}'.")
        numbers += [int(part) for part in parts]
    return numbers


class Outputs:
    """The results of a study of one `kind`, "sweep" or "scaling". Their places are checked before it is run."""

    def __init__(self, kind: str, directory: Path | None, picture: Path | None, as_json: bool) -> None:
        from ipusim.report.charting.chart import format_of
        from ipusim.report.files import make_directory

        if picture:
            format_of(picture)
            make_directory(picture.parent)
        self._table = make_directory(directory) / f"{kind}.parquet" if directory else None
        self._picture = picture
        self._has_saved = False
        self._as_json = as_json

    def keep(self, table: "pa.Table") -> None:
        """Save the rows so far."""
        from ipusim.report import studies

        if not self._table:
            return
        if not self._has_saved:
            _set_aside(self._table)
        studies.save(table, self._table)
        self._has_saved = True

    def finish(self, table: "pa.Table") -> None:
        """Print and draw the whole study, and fail if it did."""
        from ipusim.report import studies, text

        rows = table.to_pylist()
        print(json.dumps(rows, indent=2) if self._as_json else text.study(table), flush=True)
        self._draw(table)
        for error in studies.errors(table):
            print(error, file=sys.stderr)
        if any(row["reason"] == "failed" for row in rows):
            raise RunError("Some of the solves failed.")
        if all(row["error"] for row in rows):
            raise InputError("None of the solves could run.")
        if self._table:
            self._table.with_suffix(_PREVIOUS).unlink(missing_ok=True)

    def _draw(self, table: "pa.Table") -> None:
        from ipusim.report import plot_sweep, write_page

        if self._picture:
            plot_sweep(table, self._picture)
            print(f"Wrote {self._picture}", file=sys.stderr)
        if self._table:
            picture = self._table.with_suffix(".png")
            page = self._table.with_suffix(".html")
            plot_sweep(table, picture)
            write_page(table, page)
            print(f"Wrote {self._table}, {picture} and {page}", file=sys.stderr)


def _set_aside(table: Path) -> None:
    """Keep an earlier study in case this one is cut short. Its picture and page would be taken for this one's."""
    previous = table.with_suffix(_PREVIOUS)
    if table.exists() and not previous.exists():
        table.rename(previous)
    for suffix in (".png", ".html"):
        table.with_suffix(suffix).unlink(missing_ok=True)
