"""Finds the checkpoint that a session should go on from, and the work that goes with it.

If this build traces the program that the checkpoint's did, the session uses the stored executable for all its runs. If
another build saved the same task as another program, the interrupted run adopts that program, with its stored data.
"""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from ipusim.compiler.executable import Executable
from ipusim.dsl.program import Channel
from ipusim.errors import ForeignCheckpointError, InputError
from ipusim.ir.program import Source
from ipusim.launch.identity import this_build
from ipusim.launch.work import Data, Work
from ipusim.notices import log
from ipusim.runtime.checkpoints.archive import Checkpoint, Identity, Manifest, Origin
from ipusim.runtime.checkpoints.directory import CURRENT, resumable

_OTHER_PROGRAM = "another program"
_OTHER_DATA = "this program with other data"


@dataclass(frozen=True)
class Resumption:
    """The checkpoint of the run that was interrupted, and that run's work and identity."""

    checkpoint: Checkpoint
    work: Work
    identity: Identity


class Resumer:
    """The seeker of one session's checkpoint. The session makes its earlier runs again until it gets there."""

    def __init__(self, candidates: list[Manifest], program: str) -> None:
        self._candidates = [each for each in candidates if each.identity.program == program or _is_of_other_build(each)]
        if not self._candidates:
            raise _foreign(candidates[0], _OTHER_PROGRAM)
        self._chosen: Manifest | None = None
        self._adopting = False

    @staticmethod
    def at(place: Path, program: str, may_be_empty: bool) -> "Resumer | None":
        candidates = resumable(place)
        if candidates:
            return Resumer(candidates, program)
        if not may_be_empty:
            cause = f"it has no {CURRENT}" if place.exists() else "it does not exist"
            raise InputError(f"There is no checkpoint to resume in {place}: {cause}.")
        log.info("There is no checkpoint in %s yet, so the run starts from the beginning.", place)
        return None

    def choose(self, executable: Executable, first: Identity) -> Executable:
        """Before the session's `first` run, choose the furthest of its checkpoints. Gives the executable to use."""
        refusals = []
        for manifest in sorted(self._candidates, key=lambda each: each.progress, reverse=True):
            stored = manifest.identity
            exact = (stored.program, stored.first_data) == (first.program, first.first_data)
            same_task = _is_of_other_build(manifest) and first.task in (stored.first_task, stored.task)
            if not (exact or same_task):
                refusals.append(_foreign(manifest, _OTHER_DATA if stored.program == first.program else _OTHER_PROGRAM))
                continue
            with closing(Checkpoint(manifest.path)) as checkpoint:
                saved = checkpoint.executable()
            if not _is_same_machine(manifest, saved, executable):
                refusals.append(_foreign(manifest, "this program on another machine"))
                continue
            self._chosen = manifest
            self._adopting = not exact
            return saved if exact else executable
        raise refusals[0]

    @property
    def has_chosen(self) -> bool:
        return self._chosen is not None

    def resumption(self, work: Work, identity: Identity, repeatable: bool) -> Resumption | None:
        """Nothing, if this is one of the runs before the interrupted one.

        A `repeatable` run's results do not depend on earlier runs, so it is known by its task, whatever its number.
        """
        assert self._chosen
        stored = self._chosen.identity
        same_work = identity.task == stored.task if self._adopting else identity.data == stored.data
        if self._adopting and repeatable:
            if not same_work:
                return None
        elif identity.run != stored.run:
            return None
        if not same_work:
            raise _foreign(self._chosen, _OTHER_DATA)

        checkpoint = Checkpoint(self._chosen.path)
        if not self._adopting:
            return Resumption(checkpoint, work, identity)
        log.info(
            "%s was saved by ipusim %s, which compiled this program in another way. The run goes on with the stored "
            "program and data.",
            checkpoint.path,
            stored.build,
        )
        return Resumption(checkpoint, _adopted(checkpoint, work), stored)


def _adopted(checkpoint: Checkpoint, own: Work) -> Work:
    """The stored work, joined to the sources and the callbacks that the user's code has made this time."""
    executable = checkpoint.executable()
    origin = checkpoint.origin()
    sources = {data.fingerprint(): data for data in own.contents.values() if isinstance(data, Source)}

    def found(number: int, data: Data | str) -> Data:
        if isinstance(data, str) and data not in sources:
            raise _foreign(
                checkpoint.manifest, f"this program with another Source for '{executable.variables[number].name}'"
            )
        return sources[data] if isinstance(data, str) else data

    return replace(
        own,
        executable=executable,
        contents={executable.variables[number]: found(number, data) for number, data in origin.initial.items()},
        channels=_channels(origin, own),
        given=[executable.variables[number] for number in origin.given],
        notes=origin.notes,
        adopted=True,
    )


def _channels(origin: Origin, own: Work) -> list[Channel]:
    """Records are matched by name. Prints and callbacks come in the order of the user's code."""
    records = {channel.record: channel for channel in own.channels}
    others = (channel for channel in own.channels if channel.record is None)
    return [
        next(others, Channel(None)) if name is None else records.get(name, Channel(None, name))
        for name in origin.channels
    ]


def _is_of_other_build(manifest: Manifest) -> bool:
    return manifest.identity.build not in ("", this_build())


def _is_same_machine(manifest: Manifest, saved: Executable, own: Executable) -> bool:
    if manifest.identity.build == this_build():
        return saved.machine == own.machine
    # Another release may have calibrated the same machine differently.
    return saved.machine.name == own.machine.name


def _foreign(manifest: Manifest, origin: str) -> ForeignCheckpointError:
    release = "" if manifest.identity.build == this_build() else f" It was written by ipusim {manifest.release}."
    return ForeignCheckpointError(
        f"{manifest.path} is a checkpoint of {origin}.{release} Resume with the input, configuration, machine and "
        "tiles of the run that saved it; the groups and nodes may differ."
    )
