"""A directory of checkpoints, in which no progress is lost unless the user asks for that.

The current run's checkpoint is `checkpoint.zip`. A new one is written in full before anything is moved. If the file
that it replaces is another run's, that becomes `checkpoint.previous.zip`. The one that had that name moves on to
`checkpoint.previous-2.zip` or the next free number, unless it holds no progress.
"""

import fcntl
import itertools
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ipusim.errors import InputError
from ipusim.notices import log
from ipusim.runtime.checkpoints.archive import Manifest, mark_finished

CURRENT = "checkpoint.zip"
_PREVIOUS = "checkpoint.previous.zip"
_KEPT = re.compile(r"checkpoint\.previous(-[0-9]+)?\.zip")
# What a checkpoint names beside itself. Nothing else is ever deleted.
_SIDE_FILE = re.compile(r"parts-[0-9a-f]{32}|origin-[0-9a-f]{32}\.zip")


def resumable(place: Path) -> list[Manifest]:
    """The checkpoint that is this file, or those in this directory that can be resumed, the current one first."""
    if place.is_file():
        return [Manifest.read(place)]
    current = [Manifest.read(place / CURRENT)] if (place / CURRENT).exists() else []
    # Format 1 does not say whether its run finished, so a kept one counts only if there is no current one.
    kept = [each for each in _readable(_kept(place)) if _holds_progress(each) and (each.format > 1 or not current)]
    return current + kept


class Directory:
    """The place where one session saves. With `overwrite`, it deletes the checkpoints of other runs."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path = path
        self.current = path / CURRENT
        self.current_is_ours = False
        self._overwrite = overwrite
        self._lock: int | None = None
        self._own_side_files: set[Path] = set()

    def claim(self) -> None:
        if self._lock is not None:
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"Cannot keep checkpoints in {self.path}: {error.strerror}.") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release()
            raise InputError(f"Another run is saving checkpoints in {self.path}. Give each its own.") from None
        except OSError:
            pass  # Some network file systems have no locks.

    def release(self) -> None:
        """What was saved so far then counts as another run's, since it may be unfinished or be replaced meanwhile."""
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None
        self.current_is_ours = False
        self._own_side_files = set()

    def go_on_from(self, checkpoint: Path) -> None:
        """The run resumes this checkpoint, so its own will have at least as much progress."""
        if checkpoint.resolve() == self.current.resolve() and not self._overwrite:
            self.current_is_ours = True

    def new_parts_folder(self) -> Path:
        """Its name is new, so a node that finds it shares this directory with the driver."""
        folder = self.path / f"parts-{uuid.uuid4().hex}"
        folder.mkdir()
        self._own_side_files.add(folder)
        return folder

    def new_origin_file(self) -> Path:
        path = self.path / f"origin-{uuid.uuid4().hex}.zip"
        self._own_side_files.add(path)
        return path

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Gives the path to write a checkpoint to. If the block fails, all earlier checkpoints stay as they were."""
        draft = self.current.with_suffix(".partial")
        try:
            yield draft
            if not self.current_is_ours:
                self._make_way()
            draft.replace(self.current)
            self.current_is_ours = True
        finally:
            with suppress(OSError):
                draft.unlink(missing_ok=True)
                self._remove_unused_side_files()

    def mark_finished(self) -> None:
        if self.current_is_ours:
            # Without the mark, the file is merely kept for longer.
            with suppress(OSError):
                mark_finished(self.current)

    def _make_way(self) -> None:
        if self._overwrite:
            for path in _kept(self.path):
                path.unlink()
        elif self.current.exists():
            previous = self.path / _PREVIOUS
            if previous.exists() and _is_worth_keeping(previous):
                names = (self.path / f"checkpoint.previous-{number}.zip" for number in itertools.count(2))
                previous.rename(next(name for name in names if not name.exists()))
            self.current.replace(previous)
            if _is_worth_keeping(previous):
                log.info("The checkpoint of an earlier run is kept as %s. It can still be resumed.", previous)

    def _remove_unused_side_files(self) -> None:
        side_files = [path for path in self.path.iterdir() if _SIDE_FILE.fullmatch(path.name)]
        if not side_files:
            return
        # Any of these may be a checkpoint that the user has copied.
        copies = {*self.path.glob("*.zip"), *self.path.glob("checkpoint*")} - set(side_files)
        manifests = list(_readable(sorted(copies)))
        used = {name for manifest in manifests for name in manifest.side_files}
        unused = {path for path in side_files if path.name not in used}
        unreadable = copies - {manifest.path for manifest in manifests}
        if any(path == self.current or _KEPT.fullmatch(path.name) for path in unreadable):
            # It may be a later release's, and there is no telling which of the older files it needs.
            unused &= self._own_side_files
        for path in unused:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        self._own_side_files -= unused


def _kept(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("checkpoint.previous*") if _KEPT.fullmatch(path.name))


def _readable(paths: list[Path]) -> Iterator[Manifest]:
    for path in paths:
        with suppress(InputError):
            yield Manifest.read(path)


def _holds_progress(manifest: Manifest) -> bool:
    return not manifest.finished and manifest.progress > (0, 0)


def _is_worth_keeping(path: Path) -> bool:
    """One that cannot be read here may be a later release's."""
    return all(map(_holds_progress, _readable([path])))
