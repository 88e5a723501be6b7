"""A session's checkpoints: when one is due, what goes into it, and whether a stored one belongs to this run."""

import fcntl
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from ipusim.compiler.executable import Executable, Position
from ipusim.errors import ForeignCheckpointError, InputError, RunError
from ipusim.ir.layout import digest
from ipusim.ir.program import Graph, Source, Variable
from ipusim.launch.engines import Engine
from ipusim.runtime.checkpoint import FILE_NAME, Checkpoint, Identity, Parts, State, this_release, write_checkpoint
from ipusim.runtime.checkpoint_codec import Encoded, encode, fingerprint
from ipusim.runtime.store import Piece, bounded

DEFAULT_SECONDS = 60.0

Contents = Mapping[Variable, np.ndarray | Source]


class Checkpoints:
    """Saves to `directory` and resumes from `resume`; either may be None. Runs must use `executable`.

    A resumed program makes its earlier runs again. Nothing is saved until it reaches the run that was interrupted.
    """

    def __init__(
        self,
        graph: Graph,
        executable: Executable,
        directory: str | Path | None,
        every: float | None,
        resume: str | Path | None,
    ) -> None:
        self.executable = executable
        self._path = None if directory is None else Path(directory).expanduser().absolute() / FILE_NAME
        self._every = DEFAULT_SECONDS if every is None else every
        program = fingerprint([graph.tiles, graph.main, graph.functions, graph.inputs, graph.outputs])
        self._identity = Identity(program, "", "", -1)
        self._encoded: Encoded | None = None
        self._lock: int | None = None
        self._saved_at, self._file_is_ours = 0.0, False
        self._resumed = None if resume is None else self._open(Path(resume).expanduser())

    @property
    def saving(self) -> bool:
        return self._path is not None and self._resumed is None

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._every

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def next_run(self, contents: Contents) -> Checkpoint | None:
        """Gives the checkpoint to resume from, if this is its run."""
        self._claim_directory()
        data = fingerprint(
            [d.fingerprint() if isinstance(d, Source) else digest(d) for _, d in sorted(contents.items(), key=_by_id)]
        )
        identity = Identity(self._identity.program, self._identity.first_data or data, data, self._identity.run + 1)
        resumed = self._resumed
        if resumed:
            stored = resumed.identity
            if identity.first_data != stored.first_data or (identity.run == stored.run and data != stored.data):
                raise _foreign(resumed, "this program with other data")
            resumed = resumed if identity.run == stored.run else None
        self._identity, self._saved_at = identity, time.monotonic()
        if resumed:
            self._resumed = None
        return resumed

    def save(self, engine: Engine, position: Position, journal: np.ndarray, must: bool) -> bool:
        """Unless it `must` be saved, a checkpoint that cannot be written costs only a warning."""
        assert self._path
        self._encoded = self._encoded or encode(self.executable)
        variables = ((variable.id, _parts(engine, variable)) for variable in self._changed(position))
        state = State(position, engine.call("ledger"), journal)
        try:
            if not self._file_is_ours:
                # Someone who forgot to resume should not lose the run that is there.
                with suppress(FileNotFoundError):
                    self._path.replace(self._path.with_suffix(".previous.zip"))
                self._file_is_ours = True
            write_checkpoint(self._path, self._identity, self._encoded, state, variables)
        except OSError as error:
            problem = f"Cannot write a checkpoint in {self._path.parent}: {error.strerror}."
            if must:
                raise RunError(f"{problem} Make room there, or choose another directory.") from None
            print(f"Warning: {problem} The run goes on, and the last one is kept.", file=sys.stderr)
            return False
        finally:
            self._saved_at = time.monotonic()
        return True

    def latest(self) -> Checkpoint:
        assert self._path
        try:
            return Checkpoint(self._path)
        except InputError as error:
            raise RunError(f"The run cannot go on from its checkpoint. {error}") from None

    def _changed(self, position: Position) -> list[Variable]:
        """The variables that are still needed, and may differ from the data that the run was given."""
        executable = self.executable
        needed = [*executable.live_at(position.step), *(v for v in executable.variables if v.space != "tile")]
        return [v for v in needed if v in executable.written and (v.persistent or position != Position())]

    def _open(self, place: Path) -> Checkpoint | None:
        path = place if place.is_file() else place / FILE_NAME
        self._file_is_ours = self._path is not None and path.resolve() == self._path.resolve()
        if not path.exists():
            if self._file_is_ours:
                print(f"There is no checkpoint in {place} yet, so the run starts from the beginning.", file=sys.stderr)
                return None
            raise InputError(f"There is no checkpoint to resume in {place}: it has no {FILE_NAME}.")
        checkpoint = Checkpoint(path)
        if checkpoint.identity.program != self._identity.program:
            raise _foreign(checkpoint, "another program")
        stored, machine = checkpoint.executable(), self.executable.machine
        # Another release may have calibrated the same machine differently.
        if stored.machine != machine and (checkpoint.release == this_release() or stored.machine.name != machine.name):
            raise _foreign(checkpoint, "this program on another machine")
        self.executable = stored
        return checkpoint

    def _claim_directory(self) -> None:
        if self._path is None or self._lock is not None:
            return
        directory = self._path.parent
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(directory, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"Cannot keep checkpoints in {directory}: {error.strerror}.") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise InputError(f"Another run is saving checkpoints in {directory}. Give each its own.") from None
        except OSError:
            pass  # Some network file systems have no locks.


def load_variables(engine: Engine, checkpoint: Checkpoint) -> None:
    """One at a time, so that the object store need not hold them all."""
    for variable in checkpoint.variables:
        pieces = [Piece(start, start + len(part), engine.shelf.put(part)) for start, part in checkpoint.parts(variable)]
        engine.call("load", {variable: pieces})


def _parts(engine: Engine, variable: Variable) -> Parts:
    for start, stop in bounded(0, variable.layout.size, variable.dtype.itemsize):
        for piece in engine.call("read", variable.id, start, stop):
            yield start + piece.start, engine.shelf.get(piece.handle)[piece.skip :][: piece.stop - piece.start]


def _foreign(checkpoint: Checkpoint, origin: str) -> ForeignCheckpointError:
    release = "" if checkpoint.release == this_release() else f" It was written by ipusim {checkpoint.release}."
    return ForeignCheckpointError(
        f"{checkpoint.path} is a checkpoint of {origin}.{release} Resume with the input, configuration, machine and "
        "tiles of the run that saved it; the groups and nodes may differ."
    )


def _by_id(item: tuple[Variable, object]) -> int:
    return item[0].id
