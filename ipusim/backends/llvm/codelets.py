"""A codelet in the native backend: counted on every call, or rehearsed once and then run bare."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ipusim.backends.interface import Action, Backend, Launch, LaunchKey, Prepared
from ipusim.backends.llvm.calls import NativeCall, NativeKernel
from ipusim.backends.llvm.kernels import write_module
from ipusim.backends.llvm.lanes import WIDTH
from ipusim.backends.llvm.lockstep import form_teams, scratch_bytes, team_writer
from ipusim.backends.llvm.rehearsals import Rehearsal, RehearsedWork
from ipusim.backends.llvm.row_loops import only_row_loops
from ipusim.backends.llvm.serial import serialize
from ipusim.backends.llvm.sliced import SlicedProduct
from ipusim.compiler.costs.counters import Counted, add_counters
from ipusim.compiler.rehearsal import Rehearsed, rehearse
from ipusim.ir.code import Buffer
from ipusim.ir.layout import distinct_rows
from ipusim.ir.program import Variable

# With fewer tiles, the data stays in cache, and neither prefetching nor lockstep would repay compiling it.
_MANY_TILES = 64


class NativeCodelet(ABC):
    """A compiled codelet. It serves all launches of one kernel that have the same arguments constant."""

    @abstractmethod
    def prepare(self, launch: Launch) -> Prepared:
        """One of those launches, ready to run."""

    def forget(self, variable: Variable) -> None:  # noqa: B027
        """Drop whatever was derived from a variable's contents."""


def compile_codelet(backend: Backend, launch: Launch) -> NativeCodelet:
    """The fastest form that a launch's codelet allows."""
    kernel = launch.kernel
    counted = add_counters(kernel, backend.machine)
    constant = {buffer for buffer in kernel.buffers if launch.operands[buffer.id].constant}
    split = rehearse(kernel.body, counted, constant)
    if split is None:
        return _CountingCodelet(backend, launch, counted)
    return _RehearsedCodelet(backend, launch, counted, split, constant)


class _CountingCodelet(NativeCodelet):
    """A codelet whose path can change, so that every call counts its work and checks its indices."""

    def __init__(self, backend: Backend, launch: Launch, counted: Counted) -> None:
        self._work = counted.work
        module = write_module(launch.kernel.buffers, counted.body, backend.workers)
        self._native = NativeKernel(backend, launch.kernel, module)

    def prepare(self, launch: Launch) -> Prepared:
        tally = np.zeros((len(launch.tiles), len(self._work)), np.int64)
        call = cache(lambda: self._native.call(launch, tally))
        return Prepared(lambda heat: [call()], lambda: tally @ self._work, tally)


@dataclass(frozen=True)
class _Findings:
    """What a rehearsal found: the work, the teams of rows that can run in lockstep, and the other rows."""

    work: RehearsedWork
    teams: np.ndarray
    alone: np.ndarray


class _RehearsedCodelet(NativeCodelet):
    """A codelet whose path is fixed. Each tile runs in one of three forms: in a team, from slices, or plainly."""

    def __init__(
        self, backend: Backend, launch: Launch, counted: Counted, split: Rehearsed, constant: set[Buffer]
    ) -> None:
        kernel = launch.kernel
        many_tiles = len(launch.tiles) >= _MANY_TILES
        self._reads = sorted(split.reads)
        self._rehearsal = Rehearsal(backend, kernel, counted, split)
        self._findings: dict[LaunchKey, _Findings] = {}

        module = write_module(kernel.buffers, split.performance, backend.workers, burst=1 if many_tiles else 0)
        self._plain = NativeKernel(backend, kernel, module)

        # Most matrices have no two tiles alike, so this form is written only where teams are likely, or turn up.
        writer = team_writer(kernel, split, backend.workers) if many_tiles else None
        self._team = cache(lambda: NativeKernel(backend, kernel, writer())) if writer else None
        self._scratch = np.zeros(0, np.uint8)

        serial = serialize(split.performance, backend.workers)
        self._sliced = SlicedProduct(backend, kernel, serial) if only_row_loops(serial, constant) else None

    def prepare(self, launch: Launch) -> Prepared:
        if self._team and self._may_have_teams(launch):
            self._team()
        return Prepared(lambda heat: self._calls(launch, heat), lambda: self._rehearse(launch).work.per_row())

    def forget(self, variable: Variable) -> None:
        self._findings = {key: findings for key, findings in self._findings.items() if variable not in key}
        if self._sliced:
            self._sliced.forget(variable)

    def _calls(self, launch: Launch, heat: float) -> list[Action]:
        """Each form takes the tiles that suit it, and leaves the rest to the next."""
        findings = self._rehearse(launch)
        calls: list[Action] = []
        rest = launch
        if len(findings.teams):
            calls.append(self._team_call(launch.only(findings.teams.reshape(-1))))
            rest = launch.only(findings.alone)
        if self._sliced and self._sliced.repays(rest, id(launch), heat):
            call, rest = self._sliced.take(rest)
            calls.append(call)
        calls.append(self._plain.call(rest))
        return calls

    def _may_have_teams(self, launch: Launch) -> bool:
        """Whether most tiles have index arrays of the same lengths as another. Their contents are not loaded yet."""
        lengths = np.column_stack([launch.operands[number].lengths for number in self._reads])
        return 2 * len(distinct_rows(lengths)[0]) < len(launch.tiles)

    def _team_call(self, together: Launch) -> NativeCall:
        assert self._team
        # Launches run one at a time, so they share the scratch memory. An earlier call holds on to a smaller one.
        needed = scratch_bytes(together)
        if needed > len(self._scratch):
            self._scratch = np.empty(needed, np.uint8)
        team = self._team()
        call = team.call(together, self._scratch)
        return replace(call, stride=WIDTH, call_for_part=lambda: team.call(together, np.empty(needed, np.uint8)))

    def _rehearse(self, launch: Launch) -> _Findings:
        key = launch.key(self._reads)
        if key not in self._findings:
            rows = np.arange(len(launch.tiles))
            # One rehearsal of every tile costs about as much as comparing them, so only lockstep repays that.
            models = self._rehearsal.models(launch) if self._team else rows
            teams = form_teams(models)
            work = self._rehearsal.run(launch, models)
            self._findings[key] = _Findings(work, teams, alone=np.setdiff1d(rows, teams))
        return self._findings[key]
