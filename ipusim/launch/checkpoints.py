"""A session's checkpoints: when one is due, what goes into it, and which run goes on from a stored one."""

import errno
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ipusim.compiler.executable import Executable, Position
from ipusim.errors import InputError, RunError
from ipusim.ir.program import Graph, Source, Variable
from ipusim.launch.engine import Engine
from ipusim.launch.identity import data_fingerprint, program_fingerprint, task_fingerprint, this_build
from ipusim.launch.resuming import Resumer
from ipusim.launch.work import Data, Purpose, Work
from ipusim.notices import log
from ipusim.options import Place, RunOptions
from ipusim.runtime.checkpoints.archive import (
    Checkpoint,
    Identity,
    Origin,
    State,
    Unchanging,
    write_checkpoint,
    write_origin,
)
from ipusim.runtime.checkpoints.codec import Encoded, can_encode, encode
from ipusim.runtime.checkpoints.directory import Directory
from ipusim.runtime.checkpoints.parts import Part, PartFile
from ipusim.runtime.controller import Controller
from ipusim.runtime.store import Piece, bounded

DEFAULT_SECONDS = 60.0
# More initial data than this is written once for the run, in a file beside the checkpoints.
MAX_INCLUDED_BYTES = 1 << 24
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class Checkpoints:
    """The saver and resumer of one session's runs. Nothing is saved until it reaches the run that was interrupted."""

    def __init__(self, graph: Graph, options: RunOptions) -> None:
        self._every = DEFAULT_SECONDS if options["checkpoint_every"] is None else options["checkpoint_every"]
        self._directory = None
        if options["checkpoint"] is not None:
            self._directory = Directory(_absolute(options["checkpoint"]), options["overwrite_checkpoint"])
        program = program_fingerprint(graph)
        self._resumer = None
        if options["resume"] is not None:
            place = _absolute(options["resume"])
            # A batch script may always give both options.
            may_be_empty = self._directory is not None and place.resolve() == self._directory.path.resolve()
            self._resumer = Resumer.at(place, program, may_be_empty)
        # The executable of a checkpoint of this very program, which then serves for all runs.
        self._stored_executable: Executable | None = None
        # Of the session's latest run, and as its checkpoints have it. They differ while work is adopted.
        self._identity = Identity(program, "", "", -1, this_build())
        self._saved_identity = self._identity
        # Of the run before the one that is under way.
        self._identity_before = self._identity
        self._unchanging: Unchanging | None = None
        self._encoded_executable: tuple[Executable, Encoded] | None = None
        self._nodes_share_directory = True
        self._saved_at = 0.0

    @property
    def saving(self) -> bool:
        return self._directory is not None and self._resumer is None

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._every

    def close(self) -> None:
        if self._directory:
            self._directory.release()

    def discount_run(self) -> None:
        """The user interrupted the run. A script that resumes will not repeat that, so the next takes its number."""
        self._identity = self._identity_before

    def next_run(self, work: Work, purpose: Purpose | None) -> tuple[Work, Checkpoint | None]:
        """The work to do in place of this, and the checkpoint to go on from if the run is the interrupted one."""
        if self._directory:
            self._directory.claim()
        identity = self._identify(work, purpose)
        if self._resumer and not self._resumer.has_chosen:
            self._stored_executable = self._resumer.choose(work.executable, identity)
        work = replace(work, executable=self._stored_executable or work.executable)
        resumption = self._resumer and self._resumer.resumption(work, identity, repeatable=purpose is not None)

        self._identity_before = self._identity
        self._identity = identity
        self._saved_identity = resumption.identity if resumption else identity
        self._unchanging = None
        self._saved_at = time.monotonic()
        if not resumption:
            return work, None
        self._resumer = None
        if self._directory:
            self._directory.go_on_from(resumption.checkpoint.path)
        return resumption.work, resumption.checkpoint

    def save(self, engine: Engine, work: Work, position: Position, journal: np.ndarray, must: bool) -> bool:
        """Returns whether that worked. Unless it `must`, a checkpoint that cannot be written costs only a warning."""
        assert self._directory
        state = State(position, engine.ask("ledger", lambda controller: controller.accountant.ledger()), journal)
        variables = _changed(work.executable, position)
        try:
            with self._directory.replacing() as draft:
                unchanging = self._unchanging or self._new_unchanging(work, self._directory)
                part_files = self._save_on_nodes(engine, variables, self._directory)
                rest = [variable for variable in variables if variable.space != "tile" or not part_files]
                ids = [variable.id for variable in variables]
                write_checkpoint(draft, unchanging, state, ids, _parts(engine, rest), part_files)
        except OSError as error:
            problem = f"Cannot write a checkpoint in {self._directory.path}: {error.strerror}."
            if must:
                raise RunError(f"{problem} Make room there, or choose another directory.") from None
            log.warning("%s The run goes on, and the last one is kept.", problem)
            return False
        finally:
            self._saved_at = time.monotonic()
        self._unchanging = unchanging
        return True

    def finish_run(self) -> None:
        self._identity_before = self._identity
        if self._directory and self.saving:
            self._directory.mark_finished()

    def latest(self) -> Checkpoint:
        assert self._directory
        try:
            return Checkpoint(self._directory.current)
        except InputError as error:
            raise RunError(f"The run cannot go on from its checkpoint. {error}") from None

    def _identify(self, work: Work, purpose: Purpose | None) -> Identity:
        last = self._identity
        data = data_fingerprint(work.contents)
        task = purpose.fingerprint if purpose else task_fingerprint(work)
        first_data = last.first_data or data
        first_task = last.first_task or task
        return replace(last, run=last.run + 1, data=data, task=task, first_data=first_data, first_task=first_task)

    def _new_unchanging(self, work: Work, directory: Directory) -> Unchanging:
        if self._encoded_executable is None or self._encoded_executable[0] is not work.executable:
            self._encoded_executable = work.executable, encode(work.executable)
        executable = self._encoded_executable[1]
        origin = encode(vars(_origin(work)))
        if sum(array.nbytes for array in origin.arrays) <= MAX_INCLUDED_BYTES:
            return Unchanging(self._saved_identity, executable, origin)
        path = directory.new_origin_file()
        write_origin(path, origin)
        return Unchanging(self._saved_identity, executable, path.name)

    def _save_on_nodes(self, engine: Engine, variables: Sequence[Variable], directory: Directory) -> list[PartFile]:
        """The files in which the groups have saved the tile variables. With none, the driver must do that."""
        ids = [variable.id for variable in variables if variable.space == "tile"]
        if not ids or engine.topology.node_count == 1 or not self._nodes_share_directory:
            return []
        folder = directory.new_parts_folder()
        try:
            return engine.ask("save checkpoint", lambda controller: controller.crew.save(ids, folder))
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise  # The driver would find none either.
            log.info("Not all nodes can write to %s, so checkpoints pass through the driver.", directory.path)
            self._nodes_share_directory = False
            return []


def load_variables(engine: Engine, checkpoint: Checkpoint) -> None:
    """One at a time, so that the object store need not hold them all."""
    for variable in checkpoint.manifest.variables:
        parts = checkpoint.parts(variable)
        pieces = [Piece(start, start + len(values), engine.store.put(values)) for start, values in parts]
        engine.ask("load", partial(Controller.load, contents={variable: pieces}))


def _changed(executable: Executable, position: Position) -> list[Variable]:
    """The variables that are still needed, and may differ from the data that the run was given."""
    off_tile = [variable for variable in executable.variables if variable.space != "tile"]
    written = [
        variable for variable in (*executable.live_at(position.step), *off_tile) if variable in executable.written
    ]
    if position == Position():
        return [variable for variable in written if variable.persistent]
    return written


def _parts(engine: Engine, variables: Sequence[Variable]) -> Iterator[Part]:
    """A piece at a time, so that the driver need not hold a whole variable."""
    for variable in variables:
        for start, stop in bounded(0, variable.layout.size, variable.dtype.itemsize):
            for piece in engine.ask("read", partial(Controller.read, number=variable.id, start=start, stop=stop)):
                yield variable.id, piece.start, piece.values(engine.store)


def _origin(work: Work) -> Origin:
    def storable(data: Data) -> Data | str:
        return data.fingerprint() if isinstance(data, Source) and not can_encode(data) else data

    return Origin(
        initial={variable.id: storable(data) for variable, data in work.contents.items()},
        channels=[channel.record for channel in work.channels],
        given=[variable.id for variable in work.given],
        notes=work.notes,
    )


def _absolute(place: Place) -> Path:
    return Path(place).expanduser().absolute()
