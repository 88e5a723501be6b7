"""Puts the files that a job wrote in their local places, with the care that a local run takes."""

import os
import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ipusim.cluster.jobs.manifest import CAPTURED_STDOUT
from ipusim.runtime.records import Record, folder


@dataclass(frozen=True)
class Results:
    """The files and run records that came back, and what `solve --json` printed."""

    files: list[Path]
    stdout: str


def unpack(download: IO[bytes], directory: Path, destinations: Mapping[str, Path]) -> Results:
    """Write an archive's files under `directory`, except those at or under a name in `destinations`.

    A run record is saved as one, so it overwrites no file of the user's, and no completed record unless it is one too.
    """

    def local_place(name: Path) -> Path:
        for known in (name, *name.parents):
            if str(known) in destinations:
                return destinations[str(known)] / name.relative_to(known)
        return directory / name

    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(download) as archive:
        archive.extractall(scratch)  # This keeps every member inside, whatever its name.
        names = sorted(path.relative_to(scratch) for path in Path(scratch).rglob("*") if path.is_file())
        in_records = [name for name in names if folder.belongs_to_record(scratch / name)]
        records = sorted({name.parent for name in in_records})
        stdout = ""
        files = []
        for name in names:
            if str(name) == CAPTURED_STDOUT:
                stdout = (scratch / name).read_text(encoding="utf-8")
            elif name not in in_records:
                _replace(local_place(name), scratch / name)
                files.append(local_place(name))
        # Last, so that a record that is refused keeps nothing else from arriving.
        for name in records:
            Record.load(scratch / name).save(local_place(name))
            files.append(local_place(name))
    return Results(files, stdout)


def _replace(path: Path, source: Path) -> None:
    """Replace a file wholly or not at all. It keeps its permissions, and a symbolic link is written through."""
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"no permission to write {path}")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        shutil.move(source, draft)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
