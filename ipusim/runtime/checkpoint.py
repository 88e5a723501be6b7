"""The checkpoint file: a zip archive of JSON and .npy members. docs/stored-formats.md describes it."""

import functools
import json
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ipusim.compiler.costs.work import RESOURCES
from ipusim.compiler.executable import Executable, Position
from ipusim.errors import InputError
from ipusim.runtime.checkpoint_codec import Encoded, decode, encode
from ipusim.runtime.ledger import Ledger

FORMAT = 1
FILE_NAME = "checkpoint.zip"
_MANIFEST = "checkpoint.json"

Parts = Iterable[tuple[int, np.ndarray]]
"""Runs of a variable's stored values, each with its first position. Positions in none of them are zero."""


@dataclass(frozen=True)
class Identity:
    """Fingerprints of the traced program, and of the data for the session's first run and for run number `run`."""

    program: str
    first_data: str
    data: str
    run: int


@dataclass(frozen=True)
class State:
    """All but the variables. `journal` has the messages that made the records so far."""

    position: Position
    ledger: Ledger
    journal: np.ndarray


@functools.cache
def this_release() -> str:
    from importlib.metadata import version

    return version("ipusim")


def write_checkpoint(
    path: Path, identity: Identity, executable: Encoded, state: State, variables: Iterable[tuple[int, Parts]]
) -> None:
    """Whenever this is stopped, `path` has either the old checkpoint or all of the new one."""
    draft = path.with_suffix(".partial")
    try:
        with draft.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                _write_encoded(archive, "executable", executable)
                _write_encoded(archive, "state", encode(vars(state)))
                starts: dict[int, list[int]] = {}
                for variable, parts in variables:
                    starts[variable] = []
                    for start, values in parts:
                        starts[variable].append(start)
                        _write_array(archive, _part_name(variable, start), values)
                manifest = {"format": FORMAT, "ipusim": this_release(), "superstep": state.position.superstep}
                manifest |= {"identity": vars(identity), "resources": RESOURCES, "variables": starts}
                archive.writestr(_MANIFEST, json.dumps(manifest))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


class Checkpoint:
    """An open checkpoint, all of whose checksums hold. It stays readable when its file is replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            self._archive = zipfile.ZipFile(path)
            try:
                self._open()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._archive.close()

    def executable(self) -> Executable:
        with self._reading():
            executable: Executable = self._decoded("executable")
        return executable

    def parts(self, variable: int) -> Parts:
        for start in self.variables[variable]:
            with self._reading():
                values = self._array(_part_name(variable, start))
            yield start, values

    def _open(self) -> None:
        manifest = json.loads(self._archive.read(_MANIFEST))
        self.release: str = manifest["ipusim"]
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{self.path} has format {manifest['format']}, from ipusim {self.release}. This release reads formats "
                f"up to {FORMAT}; upgrade it."
            )
        if member := self._archive.testzip():
            raise zipfile.BadZipFile(f"the checksum of {member} is wrong")
        self.identity = Identity(**manifest["identity"])
        self.variables: dict[int, list[int]] = {int(number): starts for number, starts in manifest["variables"].items()}
        for variable, starts in self.variables.items():
            for start in starts:
                self._archive.getinfo(_part_name(variable, start))
        self.state = State(**self._decoded("state"))
        # A later release may count more kinds of work.
        columns = np.array([[old == new for new in RESOURCES] for old in manifest["resources"]], np.int64)
        for entry in {*self.state.ledger.entries, *self.state.ledger.timeline}:
            entry.work = entry.work @ columns if entry.work.shape[1] else entry.work

    def _decoded(self, name: str) -> Any:
        array = functools.cache(lambda number: self._array(f"{name}/{number}.npy"))
        return decode(json.loads(self._archive.read(f"{name}.json")), array)

    def _array(self, name: str) -> np.ndarray:
        with self._archive.open(name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError):
            raise
        except PermissionError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        # Damage shows as almost any exception, depending on the byte that it hit.
        except Exception as error:
            raise InputError(
                f"{self.path} is damaged, or is not a checkpoint ({error}). Resume from a copy, or start again."
            ) from None


def _write_encoded(archive: zipfile.ZipFile, name: str, encoded: Encoded) -> None:
    archive.writestr(f"{name}.json", json.dumps(encoded.document, separators=(",", ":")), zipfile.ZIP_DEFLATED, 1)
    for number, array in enumerate(encoded.arrays):
        _write_array(archive, f"{name}/{number}.npy", array)


def _write_array(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    with archive.open(name, "w", force_zip64=array.nbytes > 1 << 30) as member:
        np.lib.format.write_array(member, array, allow_pickle=False)


def _part_name(variable: int, start: int) -> str:
    return f"variables/{variable}/{start}.npy"
