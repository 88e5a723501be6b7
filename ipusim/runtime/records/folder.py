"""A record's directory, in which all files change together or not at all.

New files are written to a draft directory. Renaming that to `.incoming` commits them: from then on readers prefer what
is there, and the files are moved into place by this writer or, if it is killed, by the next.
"""

import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from ipusim.errors import InputError

KIND = "ipusim run record"
SUMMARY = "summary.json"
TABLES = ("supersteps", "timeline", "steps", "tiles", "memory", "links", "residuals", "work", "exchanges")
REPORT_PAGE = "report.html"
COMPARISON_PAGE = "comparison.html"
# This ends the title of every page that ipusim writes, and tells it from a file of the user's.
PAGE_MARK = " · ipusim report</title>"
_FILES = (*(f"{name}.parquet" for name in TABLES), SUMMARY)
_INCOMING = ".incoming"
_LOCK = ".ipusim-lock"


def claim(directory: str | os.PathLike[str]) -> Path:
    """Make the directory, and refuse it if a record would overwrite anything but another record."""
    path = Path(directory).expanduser().absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot make this directory: {error.strerror}.") from None
    if not os.access(path, os.W_OK | os.X_OK):
        raise InputError(f"{path}: no permission to write there. Choose another place.")
    taken = [name for name in _FILES if os.path.lexists(path / name)]
    if taken and not _summary(path):
        raise InputError(
            f"{path / taken[-1]} is not part of a run record, and would be overwritten by one. "
            "Move it, or choose another directory."
        )
    return path


class Lock:
    """The sole right to write records in a directory, from `acquire` until as many calls of `release`."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / _LOCK
        self._file: BinaryIO | None = None
        self._depth = 0

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def acquire(self) -> None:
        if not self._depth:
            self._file = self._locked_file()
        self._depth += 1

    def release(self) -> None:
        self._depth -= 1
        if not self._depth and self._file:
            self._path.unlink(missing_ok=True)
            self._file.close()

    def _locked_file(self) -> BinaryIO | None:
        try:
            file = self._path.open("ab")
        except OSError:
            return None  # No record can be written either, and that is reported where it is tried.
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise InputError(
                f"Another run is keeping its record in {self._path.parent}. Give each its own directory."
            ) from None
        except OSError:
            return file  # Some network file systems have no locks.
        if os.fstat(file.fileno()).st_nlink:
            return file
        # Its last holder removed it between the two calls, so others will lock a new one.
        file.close()
        return self._locked_file()


def belongs_to_record(path: Path) -> bool:
    real = Path(os.path.realpath(path.expanduser()))
    return real.name in _FILES and bool(_summary(real.parent))


def current(directory: Path, name: str) -> Path:
    incoming = directory / _INCOMING / name
    return incoming if os.path.exists(incoming) else directory / name


@contextmanager
def replacing(directory: Path) -> Iterator[Path]:
    """Gives an empty directory to write a record's files in."""
    _settle(directory)
    draft = directory / f".draft-{uuid.uuid4().hex}"
    draft.mkdir()
    try:
        yield draft
        _remove_pages(directory)
        draft.rename(directory / _INCOMING)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    _settle(directory)


def keep_if_completed(directory: Path) -> None:
    if _summary(directory).get("status") == "completed":
        with replacing(claim(directory / "previous")) as draft:
            for name in _FILES:
                if current(directory, name).exists():
                    shutil.copyfile(current(directory, name), draft / name)


def _remove_pages(directory: Path) -> None:
    """A page that outlived its record would be taken for the new run's."""
    for name in (REPORT_PAGE, COMPARISON_PAGE):
        page = directory / name
        with suppress(OSError):
            if page.is_file() and PAGE_MARK.encode() in page.read_bytes():
                page.unlink()


def _settle(directory: Path) -> None:
    incoming = directory / _INCOMING
    if incoming.is_dir():
        for name in _FILES:
            if (incoming / name).exists():
                (incoming / name).replace(directory / name)
        incoming.rmdir()


def _summary(directory: Path) -> dict[str, Any]:
    """Empty unless the directory holds a record."""
    try:
        summary = json.loads(current(directory, SUMMARY).read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return summary if isinstance(summary, dict) and summary.get("kind") == KIND else {}
