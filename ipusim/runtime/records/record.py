"""A record in memory, and how it is read and saved."""

import json
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ipusim.errors import InputError, RunError
from ipusim.runtime.records import folder
from ipusim.runtime.records.folder import KIND, SUMMARY, TABLES

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT = 1
_SUMMARY_TYPES = {
    "id": str,
    "status": str,
    "machine": dict,
    "versions": dict,
    **dict.fromkeys(("tiles", "ipus", "supersteps", "cycles", "peak_tile_bytes", "fullest_tile", "tile_bytes"), int),
    "device_seconds": int | float,
}


@dataclass(frozen=True)
class Record:
    """The record of a run. `summary` is a dictionary, and `record["supersteps"]` one of the Arrow `tables`."""

    summary: dict[str, Any]
    tables: dict[str, "pa.Table"] = field(repr=False)

    def __getitem__(self, name: str) -> "pa.Table":
        if name not in self.tables:
            raise InputError(f"A record has no table '{name}'. It has: {', '.join(self.tables)}.")
        return self.tables[name]

    @classmethod
    def load(cls, directory: str | Path) -> "Record":
        """Read the record in a directory."""
        path = Path(directory).expanduser()
        path = path.parent if path.name == SUMMARY and path.is_file() else path
        summary = _read_summary(path)
        return cls(summary, {name: _read_table(path, name, summary["id"]) for name in TABLES})

    def save(self, directory: str | Path) -> None:
        """Replace the record in a directory, wholly or not at all.

        A completed record that gives way to an unfinished one is kept in the subdirectory `previous`.
        """
        path = folder.claim(directory)
        with folder.Lock(path):
            self._write(path)

    def _write(self, path: Path) -> None:
        """Save the record in a directory that the caller has locked."""
        import pyarrow.parquet as pq

        identity = uuid.uuid4().hex
        summary = {"format": FORMAT, "kind": KIND, **self.summary, "id": identity}
        try:
            if summary["status"] != "completed":
                folder.keep_if_completed(path)
            with folder.replacing(path) as draft:
                for name in TABLES:
                    table = self.tables[name].replace_schema_metadata({"ipusim.id": identity})
                    with open(draft / f"{name}.parquet", "wb") as file:
                        pq.write_table(table, file, compression="zstd", write_page_checksum=True)
                (draft / SUMMARY).write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")
        except OSError as error:
            raise RunError(
                f"{path}: the record cannot be written: {error.strerror or error}. What was there is unharmed."
            ) from None


def _read_summary(directory: Path) -> dict[str, Any]:
    path = folder.current(directory, SUMMARY)
    if not path.is_file():
        found = f"has no {SUMMARY}" if directory.is_dir() else "is not a directory"
        raise InputError(
            f"{directory} {found}, so it is not a run record. Make one with `ipusim solve -d DIR` or record=DIR."
        )
    try:
        summary = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as JSON: {error}.") from None
    if not isinstance(summary, dict) or summary.get("kind") != KIND:
        raise InputError(f"{path}: not the summary of an ipusim run record.")
    if summary.get("format") != FORMAT:
        raise InputError(
            f"{path}: the record has format {summary.get('format')}, and this release reads format {FORMAT}. "
            "Upgrade ipusim."
        )
    for key, kind in _SUMMARY_TYPES.items():
        if not isinstance(summary.get(key), kind):  # type: ignore[arg-type]
            raise InputError(f"{path}: '{key}' is missing or of the wrong type, so the record is damaged.")
    return summary


def _read_table(directory: Path, name: str, identity: str) -> "pa.Table":
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = folder.current(directory, f"{name}.parquet")
    try:
        with open(path, "rb") as file:
            table = pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
        raise InputError(f"{path}: {cause}. The record is damaged; copy or make it again.") from None
    if (table.schema.metadata or {}).get(b"ipusim.id") != identity.encode():
        raise InputError(f"{path}: not from the same run as {SUMMARY}. If that run is still going, try again.")
    return table.replace_schema_metadata(None)
