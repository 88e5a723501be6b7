"""The checkpoint file: a zip archive of JSON and .npy members, which may name other files in its directory."""

import functools
import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from ipusim.compiler.costs.work import RESOURCES
from ipusim.compiler.executable import Executable, Position
from ipusim.errors import InputError
from ipusim.ir.program import Source
from ipusim.runtime.checkpoints.codec import Encoded, decode, encode
from ipusim.runtime.checkpoints.parts import (
    Part,
    PartFile,
    Starts,
    durable_archive,
    part_name,
    read_array,
    write_array,
    write_parts,
)
from ipusim.runtime.ledger import Ledger
from ipusim.version import __version__

FORMAT = 2
_MANIFEST = "checkpoint.json"
# The archive's comment, which is its last bytes. Both have one length, so it can be changed in place.
_UNFINISHED = b"run unfinished"
_FINISHED = b"run   finished"


@dataclass(frozen=True)
class Identity:
    """Fingerprints that tell whether a checkpoint belongs to a run, which is number `run` of its session.

    `program` and `data` are of what was traced, and depend on the `build` of ipusim that traced it. `task` is of what
    the user asked for, and does not. Those that begin with `first` are of the session's first run. Format 1 has neither
    build nor tasks.
    """

    program: str
    first_data: str
    data: str
    run: int
    build: str = ""
    first_task: str = ""
    task: str = ""


@dataclass(frozen=True)
class State:
    """All that a run has changed, but for the variables. `journal` has the messages that made the records so far."""

    position: Position
    ledger: Ledger
    journal: np.ndarray


@dataclass(frozen=True)
class Origin:
    """What a build that traces another program needs, besides the executable, to go on with this one.

    `initial` has the data that the run was given, by variable, but only the fingerprint of a user's `Source`.
    `channels` has each host channel's record, and `given` the ids of the tensors that the user made. `notes` are
    whatever a library needs to make sense of the results.
    """

    initial: dict[int, np.ndarray | Source | str]
    channels: list[str | None]
    given: list[int]
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Unchanging:
    """The parts of a checkpoint that are the same throughout a run. A large `origin` is the name of its own file."""

    identity: Identity
    executable: Encoded
    origin: Encoded | str


def write_checkpoint(
    path: Path,
    unchanging: Unchanging,
    state: State,
    variables: Sequence[int],
    parts: Iterable[Part],
    part_files: Sequence[PartFile],
) -> None:
    """The values of the `variables` are in `parts`, or already in `part_files`."""
    with durable_archive(path) as archive:
        archive.comment = _UNFINISHED
        _write_encoded(archive, "executable", unchanging.executable)
        _write_encoded(archive, "state", encode(vars(state)))
        if isinstance(unchanging.origin, Encoded):
            _write_encoded(archive, "origin", unchanging.origin)
        starts: Starts = {variable: [] for variable in variables}
        starts |= write_parts(archive, parts)
        manifest = {
            "format": FORMAT,
            "ipusim": __version__,
            "superstep": state.position.superstep,
            "identity": vars(unchanging.identity),
            "resources": RESOURCES,
            "variables": starts,
            "part_files": {file.name: file.starts for file in part_files},
            "origin_file": unchanging.origin if isinstance(unchanging.origin, str) else None,
        }
        archive.writestr(_MANIFEST, json.dumps(manifest))


def write_origin(path: Path, origin: Encoded) -> None:
    with durable_archive(path) as archive:
        _write_encoded(archive, "origin", origin)


def mark_finished(path: Path) -> None:
    """Note that the run went on to its end, so that the checkpoint holds no progress that could be lost."""
    with path.open("r+b") as file:
        file.seek(-len(_UNFINISHED), os.SEEK_END)
        if file.read() == _UNFINISHED:
            file.seek(-len(_FINISHED), os.SEEK_END)
            file.write(_FINISHED)


@dataclass(frozen=True)
class Manifest:
    """What a checkpoint says of itself. Reading it is quick, however large the checkpoint is."""

    path: Path
    format: int
    release: str
    superstep: int
    finished: bool
    identity: Identity
    resources: list[str]
    variables: Starts
    part_files: list[PartFile]
    origin_file: str | None

    @staticmethod
    def read(path: Path) -> "Manifest":
        with _reading(path), zipfile.ZipFile(path) as archive:
            return _manifest(path, archive)

    @property
    def progress(self) -> tuple[int, int]:
        return self.identity.run, self.superstep

    @property
    def side_files(self) -> set[str]:
        """The names of the files and folders in its directory that it needs."""
        folders = {Path(file.name).parts[0] for file in self.part_files}
        return folders | {self.origin_file} if self.origin_file else folders


class Checkpoint:
    """An open checkpoint, all of whose checksums hold."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _reading(path):
            self._archive = zipfile.ZipFile(path)
        try:
            with _reading(path):
                self.manifest = _manifest(path, self._archive)
                _verify(self._archive, self.manifest.variables)
                self.state = self._state()
            for file in self.manifest.part_files:
                with self._beside(file.name) as archive:
                    _verify(archive, file.starts)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._archive.close()

    def executable(self) -> Executable:
        with _reading(self.path):
            executable: Executable = _decoded(self._archive, "executable")
        return executable

    def origin(self) -> Origin:
        if self.manifest.origin_file is None:
            with _reading(self.path):
                return Origin(**_decoded(self._archive, "origin"))
        with self._beside(self.manifest.origin_file) as archive:
            return Origin(**_decoded(archive, "origin"))

    def parts(self, variable: int) -> Iterator[tuple[int, np.ndarray]]:
        """The stored runs of a variable's values, each with its first position."""
        with _reading(self.path):
            yield from _parts(self._archive, self.manifest.variables, variable)
        for file in self.manifest.part_files:
            if variable in file.starts:
                with self._beside(file.name) as archive:
                    yield from _parts(archive, file.starts, variable)

    def _state(self) -> State:
        state = State(**_decoded(self._archive, "state"))
        # A later release may count more kinds of work.
        columns = np.array([[old == new for new in RESOURCES] for old in self.manifest.resources], np.int64)
        for entry in {*state.ledger.entries, *state.ledger.timeline}:
            if entry.work.shape[1]:
                entry.work = entry.work @ columns
        return state

    @contextmanager
    def _beside(self, name: str) -> Iterator[zipfile.ZipFile]:
        path = self.path.parent / name
        if not path.exists():
            raise InputError(f"{self.path} needs {path}, which is missing. Copy a checkpoint with its whole directory.")
        with _reading(path), zipfile.ZipFile(path) as archive:
            yield archive


def _manifest(path: Path, archive: zipfile.ZipFile) -> Manifest:
    document = json.loads(archive.read(_MANIFEST))
    if document["format"] > FORMAT:
        raise InputError(
            f"{path} has format {document['format']}, from ipusim {document['ipusim']}. This release reads formats "
            f"up to {FORMAT}; upgrade it."
        )
    known = {each.name for each in fields(Identity)}
    return Manifest(
        path=path,
        format=document["format"],
        release=document["ipusim"],
        superstep=document["superstep"],
        finished=archive.comment == _FINISHED,
        identity=Identity(**{name: value for name, value in document["identity"].items() if name in known}),
        resources=document["resources"],
        variables=_starts(document["variables"]),
        part_files=[PartFile(name, _starts(starts)) for name, starts in document.get("part_files", {}).items()],
        origin_file=document.get("origin_file"),
    )


def _starts(document: dict[str, list[int]]) -> Starts:
    return {int(variable): starts for variable, starts in document.items()}


def _verify(archive: zipfile.ZipFile, variables: Starts) -> None:
    if member := archive.testzip():
        raise zipfile.BadZipFile(f"the checksum of {member} is wrong")
    for variable, starts in variables.items():
        for start in starts:
            archive.getinfo(part_name(variable, start))


def _parts(archive: zipfile.ZipFile, starts: Starts, variable: int) -> Iterator[tuple[int, np.ndarray]]:
    for start in starts[variable]:
        yield start, read_array(archive, part_name(variable, start))


def _write_encoded(archive: zipfile.ZipFile, name: str, encoded: Encoded) -> None:
    text = json.dumps(encoded.document, separators=(",", ":"))
    archive.writestr(f"{name}.json", text, zipfile.ZIP_DEFLATED, compresslevel=1)
    for number, array in enumerate(encoded.arrays):
        write_array(archive, f"{name}/{number}.npy", array)


def _decoded(archive: zipfile.ZipFile, name: str) -> Any:
    array = functools.cache(lambda number: read_array(archive, f"{name}/{number}.npy"))
    return decode(json.loads(archive.read(f"{name}.json")), array)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    # Damage shows as almost any exception, depending on the byte that it hit.
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or is not a checkpoint ({error}). Resume from a copy, or start again."
        ) from None
