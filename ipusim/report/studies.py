"""The tables of sweeps and scaling studies: their files, and what the text, the page and the charts say of them."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ipusim.errors import InputError
from ipusim.report.files import write_file
from ipusim.report.sweeping import counted_iterations
from ipusim.report.views import Row
from ipusim.report.wording import counted, duration
from ipusim.runtime.records.folder import SUMMARY

KINDS = ("sweep", "scaling")
_FORMAT = b"1"
_COMMON_COLUMNS = {"config", "machine", "problem", "tiles", "reason", "error", "cycles", "cycles_per_iteration"}

_Columns = dict[str, tuple[str, Callable[[Any], str]]]
"""The heading of each column, and how its values are written."""
_whole = "{:,.0f}".format
_percent = "{:.1%}".format
_SWEEP_COLUMNS: _Columns = {
    "tiles": ("Tiles", _whole),
    "ipus": ("IPUs", _whole),
    "iterations": ("Iterations", _whole),
    "krylov_iterations": ("Krylov", _whole),
    "cycles_per_iteration": ("Cycles/iteration", _whole),
    "device_seconds": ("Modelled time", duration),
    "low_seconds": ("Low", duration),
    "high_seconds": ("High", duration),
    "unmeasured_share": ("Unmeasured", _percent),
    "residual": ("Residual", "{:.1e}".format),
}
_ITERATION_COLUMNS: _Columns = {
    "ipus": ("IPUs", _whole),
    "rows": ("Rows", _whole),
    "seconds_per_iteration": ("Per iteration", duration),
    "low_seconds_per_iteration": ("Low", duration),
    "high_seconds_per_iteration": ("High", duration),
    "unmeasured_share": ("Unmeasured", _percent),
    "efficiency": ("Efficiency", _percent),
    "compute_share": ("Compute", _percent),
    "exchange_share": ("Exchange", _percent),
    "sync_share": ("Sync", _percent),
}
_SOLVE_COLUMNS: _Columns = {
    "ipus": ("IPUs", _whole),
    "counted_iterations": ("Iterations", _whole),
    "device_seconds": ("Time to solution", duration),
    "low_seconds": ("Low", duration),
    "high_seconds": ("High", duration),
    "solve_efficiency": ("Efficiency", _percent),
    "residual": ("Residual", "{:.1e}".format),
}


class Listing:
    """Rows of a study as text: first the columns `names`, then numbers, and last the outcome."""

    def __init__(self, rows: list[Row], names: list[str], columns: _Columns, outcome: Callable[[Row], str]) -> None:
        self.alignments = "<" * len(names) + ">" * len(columns) + "<"
        self.headings = [*map(str.title, names), *(heading for heading, _ in columns.values()), "Outcome"]
        self.rows = []
        for row in rows:
            numbers = ["-" if row.get(key) is None else show(row[key]) for key, (_, show) in columns.items()]
            self.rows.append([*(row[name] for name in names), *numbers, outcome(row)])


def is_scaling(table: pa.Table) -> bool:
    return "basis" in table.column_names


def is_weak(table: pa.Table) -> bool:
    return "weak" in table["scaling"].to_pylist()


def check(table: object) -> None:
    if not isinstance(table, pa.Table) or not _COMMON_COLUMNS.issubset(table.column_names):
        raise InputError("This is neither a run's Record nor the table of a sweep or of a scaling study.")


def save(table: pa.Table, path: Path) -> None:
    content = io.BytesIO()
    pq.write_table(table, content)
    write_file(path, content.getvalue())


def find(place: Path) -> Path | None:
    """The table of a study at this file or in this directory. None if there is a run's record, or neither."""
    path = place.expanduser()
    if path.is_file():
        return path if path.suffix == ".parquet" else None
    tables = [path / f"{kind}.parquet" for kind in KINDS if (path / f"{kind}.parquet").is_file()]
    if not tables or (path / SUMMARY).exists():
        return None
    if len(tables) > 1:
        raise InputError(f"{place} holds two studies. Give {tables[0]} or {tables[1]}.")
    return tables[0]


def load(path: Path) -> pa.Table:
    try:
        with open(path, "rb") as file:
            table = pq.ParquetFile(file).read(use_threads=False)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot be read as Parquet: {error}") from None
    metadata = table.schema.metadata or {}
    formats = [metadata[key] for key in (f"ipusim.{kind}.format".encode() for kind in KINDS) if key in metadata]
    if not formats:
        raise InputError(f"{path}: not the table of a sweep or of a scaling study. For a run, give its directory.")
    if formats != [_FORMAT]:
        raise InputError(f"{path}: a later release wrote this table. Upgrade ipusim.")
    return table


def title(table: pa.Table) -> str:
    if not is_scaling(table):
        return "Sweep"
    configs = ", ".join(_distinct(table, "config")[:4])
    return f"{'Weak' if is_weak(table) else 'Strong'} scaling of {configs}"


def subject(table: pa.Table) -> str:
    """The problem that was studied."""
    rows = table.to_pylist()
    if rows and is_scaling(table) and is_weak(table):
        smallest = min(rows, key=lambda row: row["ipus"])
        per_ipu = counted(smallest["rows"] // smallest["ipus"], "row")
        return f"{smallest['problem']} on {counted(smallest['ipus'], 'IPU')}, growing by {per_ipu} with each IPU"
    problems = ", ".join(_distinct(table, "problem"))
    tiles = _distinct(table, "tiles")
    return f"{problems} on {counted(tiles[0], 'tile')}" if len(tiles) == 1 and tiles[0] else problems


def by_series(rows: list[Row], x: str) -> dict[str, list[Row]]:
    """The rows of each config and machine, by its label and in order of the column `x`."""
    series: dict[str, list[Row]] = {}
    names_problem = _has_several_problems(rows)
    for row in rows:
        label = f"{row['config']} on {row['machine']}"
        series.setdefault(f"{label}, {row['problem']}" if names_problem else label, []).append(row)
    return {label: sorted(members, key=lambda row: row[x] or 0) for label, members in series.items()}


def listings(table: pa.Table) -> dict[str, Listing]:
    """The tables that show a study, by their titles."""
    rows = table.to_pylist()
    problem = ["problem"] if _has_several_problems(rows) else []
    if not is_scaling(table):
        return {"Solves": Listing(rows, ["config", "machine", *problem], _SWEEP_COLUMNS, lambda row: row["reason"])}
    names = [name for name in ("config", "machine") if len(_distinct(table, name)) > 1] + problem
    found = {"One iteration": Listing(rows, names, _ITERATION_COLUMNS, _basis)}
    solved = [row | {"counted_iterations": counted_iterations(row)} for row in rows if row["basis"] == "solved"]
    if solved:
        found["Whole solves"] = Listing(solved, names, _SOLVE_COLUMNS, lambda row: row["reason"])
    return found


def errors(table: pa.Table) -> list[str]:
    """The first line of each different error."""
    lines = [error.splitlines()[0] for error in table["error"].to_pylist() if error]
    return [line.removesuffix(" Its largest tensors, in bytes:") for line in dict.fromkeys(lines)]


def _basis(row: Row) -> str:
    if row["basis"] == "priced":
        return f"priced only: {row['reason']}" if row["reason"] != "priced" else "priced only"
    return str(row["basis"] or row["reason"])


def _distinct(table: pa.Table, column: str) -> list[Any]:
    return list(dict.fromkeys(table[column].to_pylist()))


def _has_several_problems(rows: list[Row]) -> bool:
    """In weak scaling, each size has a problem of its own, which does not count."""
    return len({row["problem"] for row in rows if row.get("scaling") != "weak"}) > 1
