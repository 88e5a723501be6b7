"""A codelet in the native backend: counted on every call, or rehearsed once and then run bare."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ipusim.backends.interface import Action, Backend, Launch, LaunchKey, Prepared
from ipusim.backends.llvm.alike_tiles import find_models
from ipusim.backends.llvm.calls import NativeCall, NativeKernel
from ipusim.backends.llvm.kernels import write_module
from ipusim.backends.llvm.lanes import WIDTH
from ipusim.backends.llvm.lockstep import form_teams, scratch_bytes, suits_teams, write_team_module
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
# Teams share their coefficients too, if that leaves at least this share of their tiles in teams.
_SHARE_OF_TWINS = 0.8


class NativeCodelet(ABC):
    """A compiled codelet. It serves all launches of one kernel that have the same arguments constant."""

    @abstractmethod
    def prepare(self, launch: Launch) -> Prepared:
        """One of those launches, ready to run."""

    def forget(self, variable: Variable) -> None:  # noqa: B027
        """Drop whatever was derived from a variable's contents."""

    def restart(self) -> None:  # noqa: B027
        """Drop whatever was derived from values that the last run computed."""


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
class _Teams:
    """The teams of a launch's `rows`, whose tiles have the arguments `equal` in common, and the rows left `alone`."""

    equal: tuple[int, ...]
    rows: np.ndarray
    alone: np.ndarray

    @staticmethod
    def of(models: np.ndarray, equal: tuple[int, ...]) -> "_Teams":
        rows = form_teams(models).reshape(-1)
        return _Teams(equal, rows, np.setdiff1d(np.arange(len(models)), rows))


@dataclass(frozen=True)
class _Findings:
    """What a rehearsal found: the work, and the teams of rows that take the same path."""

    work: RehearsedWork
    teams: _Teams


class _RehearsedCodelet(NativeCodelet):
    """A codelet whose path is fixed. Each tile runs in one of three forms: in a team, from slices, or plainly."""

    def __init__(
        self, backend: Backend, launch: Launch, counted: Counted, split: Rehearsed, constant: set[Buffer]
    ) -> None:
        kernel = launch.kernel
        many_tiles = len(launch.tiles) >= _MANY_TILES
        self._reads = tuple(sorted(split.reads))
        self._rehearsal = Rehearsal(backend, kernel, counted, split)
        self._findings: dict[LaunchKey, _Findings] = {}
        self._twins: dict[LaunchKey, _Teams] = {}

        module = write_module(kernel.buffers, split.performance, backend.workers, burst=1 if many_tiles else 0)
        self._plain = NativeKernel(backend, kernel, module)

        # Most matrices have no two tiles alike, so these forms are written only where teams are likely, or turn up.
        self._suits_teams = many_tiles and suits_teams(kernel, split)
        self._team_kernel = cache(
            lambda equal: NativeKernel(backend, kernel, write_team_module(kernel, split, backend.workers, equal))
        )
        self._scratch = np.zeros(0, np.uint8)

        serial = serialize(split.performance, backend.workers)
        self._sliced = SlicedProduct(backend, kernel, serial) if only_row_loops(serial, constant) else None

    def prepare(self, launch: Launch) -> Prepared:
        if self._suits_teams and self._may_have_teams(launch):
            self._team_kernel(self._final_arguments(launch))
        return Prepared(lambda heat: self._calls(launch, heat), lambda: self._rehearse(launch).work.per_row())

    def forget(self, variable: Variable) -> None:
        self._findings = {key: findings for key, findings in self._findings.items() if variable not in key}
        if self._sliced:
            self._sliced.forget(variable)

    def restart(self) -> None:
        self._twins = {}

    def _calls(self, launch: Launch, heat: float) -> list[Action]:
        """Each form takes the tiles that suit it, and leaves the rest to the next."""
        teams = self._teams(launch)
        calls: list[Action] = []
        rest = launch
        if len(teams.rows):
            calls.append(self._team_call(launch.only(teams.rows), teams.equal))
            rest = launch.only(teams.alone)
        if self._sliced and self._sliced.repays(rest, id(launch), heat):
            call, rest = self._sliced.take(rest)
            calls.append(call)
        calls.append(self._plain.call(rest))
        return calls

    def _may_have_teams(self, launch: Launch) -> bool:
        """Whether most tiles have index arrays of the same lengths as another. Their contents are not loaded yet."""
        lengths = np.column_stack([launch.operands[number].lengths for number in self._reads])
        return 2 * len(distinct_rows(lengths)[0]) < len(launch.tiles)

    def _final_arguments(self, launch: Launch) -> tuple[int, ...]:
        """The index arrays, and the tiles' other data that the rest of the run leaves as it is."""
        on_tiles = [buffer.id for buffer in launch.kernel.buffers if buffer.kind == "tile"]
        final = [number for number in on_tiles if launch.is_final(launch.operands[number].variable)]
        return tuple(sorted({*self._reads, *final}))

    def _teams(self, launch: Launch) -> _Teams:
        """Teams of twins, which have equal coefficients too, if most tiles have a twin. Otherwise the rehearsal's."""
        alike = self._rehearse(launch).teams
        if not len(alike.rows):
            return alike
        final = self._final_arguments(launch)
        key = final, *launch.key(final)
        if key not in self._twins:
            self._twins[key] = _Teams.of(find_models(launch, final), final)
        twins = self._twins[key]
        tiles = len(launch.tiles)
        return twins if tiles - len(twins.alone) >= _SHARE_OF_TWINS * (tiles - len(alike.alone)) else alike

    def _team_call(self, together: Launch, equal: tuple[int, ...]) -> NativeCall:
        # Launches run one at a time, so they share the scratch memory. An earlier call holds on to a smaller one.
        needed = scratch_bytes(together)
        if needed > len(self._scratch):
            self._scratch = np.empty(needed, np.uint8)
        team = self._team_kernel(equal)
        call = team.call(together, self._scratch)
        return replace(call, stride=WIDTH, call_for_part=lambda: team.call(together, np.empty(needed, np.uint8)))

    def _rehearse(self, launch: Launch) -> _Findings:
        key = launch.key(self._reads)
        if key not in self._findings:
            # One rehearsal of every tile costs about as much as comparing them, so only lockstep repays that.
            models = self._rehearsal.models(launch) if self._suits_teams else np.arange(len(launch.tiles))
            work = self._rehearsal.run(launch, models)
            self._findings[key] = _Findings(work, _Teams.of(models, self._reads))
        return self._findings[key]
