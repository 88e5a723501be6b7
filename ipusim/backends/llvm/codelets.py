"""A codelet in the native backend: counted on every call, or rehearsed once and then run bare."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ipusim.backends.interface import Action, Backend, Launch, Operand, Prepared
from ipusim.backends.llvm.calls import NativeKernel, call_action, chain
from ipusim.backends.llvm.kernels import write_module
from ipusim.backends.llvm.lockstep import scratch_bytes, write_team_module
from ipusim.backends.llvm.row_loops import only_row_loops
from ipusim.backends.llvm.serial import serialize
from ipusim.backends.llvm.sliced import SlicedProduct
from ipusim.backends.llvm.teams import find_patterns, form_teams
from ipusim.compiler.costs.counters import add_counters
from ipusim.compiler.rehearsal import rehearse
from ipusim.ir.program import Variable

# With fewer tiles, the data stays in cache, and lockstep would not repay compiling it.
_MANY_TILES = 64


@dataclass(frozen=True)
class _Findings:
    """What a rehearsal found: each tile's tally, the tiles that can run in lockstep, and the others."""

    tally: np.ndarray
    teams: np.ndarray
    alone: np.ndarray


class NativeCodelet:
    """Serves all launches of one kernel that have the same arguments constant."""

    def __init__(self, backend: Backend, launch: Launch) -> None:
        kernel = launch.kernel
        self._counted = add_counters(kernel.body)
        constant = {buffer for buffer in kernel.buffers if launch.operands[buffer.id].constant}
        self._split = rehearse(kernel.body, self._counted, constant)
        many = len(launch.tiles) >= _MANY_TILES
        bare = self._split.performance if self._split else self._counted.body
        module = write_module(kernel.buffers, bare, backend.workers, burst=int(many and bool(self._split)))
        self._main = NativeKernel(backend, kernel, module)
        self._findings: dict[tuple[Any, ...], _Findings] = {}
        self._team: NativeKernel | None = None
        self._sliced: SlicedProduct | None = None
        self._scratch = np.zeros(0, np.uint8)
        if self._split:
            module = write_module(kernel.buffers, self._split.rehearsal, backend.workers)
            self._rehearsal = NativeKernel(backend, kernel, module, hot=False)
            if many and (wide := write_team_module(kernel, self._split, backend.workers)):
                self._team = NativeKernel(backend, kernel, wide)
            if only_row_loops(serial := serialize(bare, backend.workers), constant):
                self._sliced = SlicedProduct(backend, kernel, serial)

    def prepare(self, launch: Launch) -> Prepared:
        work = self._counted.work
        if self._split:
            return Prepared(lambda hot: self._calls(launch, hot), lambda: self._rehearse(launch).tally @ work)
        tally = np.zeros((len(launch.tiles), len(work)), np.int64)
        call = self._main.call(launch, tally)
        return Prepared(lambda hot: [call], lambda: tally @ work, tally)

    def forget(self, variable: Variable) -> None:
        self._findings = {key: findings for key, findings in self._findings.items() if variable not in key}
        if self._sliced:
            self._sliced.forget(variable)

    def _calls(self, launch: Launch, hot: bool) -> list[Action]:
        findings, alone = self._rehearse(launch), launch
        calls: list[Action] = []
        if self._team and len(findings.teams):
            together, alone = launch.only(findings.teams.reshape(-1)), launch.only(findings.alone)
            if (needed := scratch_bytes(together)) > len(self._scratch):
                self._scratch = np.empty(needed, np.uint8)
            calls.append(self._team.call(together, self._scratch))
        if self._sliced and self._sliced.repays(alone, hot):
            call, alone = self._sliced.take(alone)
            calls.append(call)
        return [*calls, self._main.call(alone)]

    def _rehearse(self, launch: Launch) -> _Findings:
        assert self._split
        key, rows = launch.key(sorted(self._split.reads)), np.arange(len(launch.tiles))
        if key not in self._findings:
            pattern = find_patterns(launch, self._split.reads, _differ) if self._team else rows
            models, teams = np.unique(pattern), form_teams(pattern)
            tally = np.zeros((len(models), len(self._counted.work)), np.int64)
            chain([self._rehearsal.call(launch.only(models), tally)])()
            self._findings[key] = _Findings(tally[np.searchsorted(models, pattern)], teams, np.setdiff1d(rows, teams))
        return self._findings[key]


def _differ(operand: Operand, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    pairs = np.column_stack([operand.parts[others, 0], operand.parts[rows]]) * operand.data.itemsize
    chain([call_action("differ", (operand.data, pairs), 0, len(pairs))])()
    return pairs[:, 2] != 0  # type: ignore[no-any-return]
