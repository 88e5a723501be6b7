"""A superstep made ready to run on one group, and the tables of work that it reports."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ipusim.backends.interface import Action, Backend, Prepared
from ipusim.compiler.costs.work import RESOURCES
from ipusim.compiler.executable import Superstep
from ipusim.ir.layout import distinct_rows
from ipusim.ir.program import Compute, Declare
from ipusim.runtime.exchange import ExchangeActions
from ipusim.runtime.sram import Sram

_MAX_REMEMBERED = 64
# A backend's costly preparations take about as long as this many runs save.
HOT_RUNS = 16


@dataclass(frozen=True)
class WorkTable:
    """What a group's tiles did in superstep number `step` of the executable: its t-th tile did `rows[which[t]]`."""

    step: int
    rows: np.ndarray
    which: np.ndarray


class Tables:
    """Numbers a group's distinct tables, and keeps those that the controller has not seen yet."""

    def __init__(self) -> None:
        self.numbers = itertools.count()
        self.new: dict[int, WorkTable] = {}
        self.retired: list[int] = []


class ReadySuperstep:
    def __init__(
        self, number: int, step: Superstep, sram: Sram, backend: Backend, exchange: ExchangeActions, tables: Tables
    ) -> None:
        self._number, self._tiles, self._tables = number, sram.tiles, tables
        self._kernels: list[tuple[np.ndarray | None, Prepared]] = []
        self._backend, self._exchange = backend, exchange
        self._phases: list[Callable[[bool], list[Action]]] = []
        for phase in step.phases:
            if isinstance(phase, Declare) and phase.out in sram.executable.slots:
                self._phases.append(_always(backend.declare(phase.out, sram.data(phase.out))))
            elif isinstance(phase, Compute) and len((launch := sram.launch(phase)).tiles):
                self._kernels.append((None if phase.tiles is None else launch.tiles, backend.launch(launch)))
                self._phases.append(self._kernels[-1][1].actions)
        self._tallies = [kernel.tally for _, kernel in self._kernels if kernel.tally is not None]
        self._known: dict[bytes, int] = {}
        self._runs = 0
        # The number of this superstep's table, once neither it nor the actions will change.
        self.fixed: int | None = None

    def forget(self) -> None:
        self.fixed, self._known, self._runs = None, {}, 0

    def exchange(self) -> None:
        _chain(self._backend, [], self._exchange)()

    def run(self, compute_only: bool = False) -> int:
        """Gives the number of the table of its work. Once that is `fixed`, calling `whole` is enough."""
        self._runs += 1
        hot = self._runs >= HOT_RUNS
        if not self._known or self._runs == HOT_RUNS:
            self._actions = [action for actions in self._phases for action in actions(hot)]
            self.whole = _chain(self._backend, self._actions, self._exchange)
        if not self._known:
            self._fixed_work = self._work(varying=False, base=0)
        (self._backend.chain(self._actions) if compute_only else self.whole)()
        key = b"".join([tally.tobytes() for tally in self._tallies])
        if key not in self._known:
            if len(self._known) >= _MAX_REMEMBERED:
                self._tables.retired += self._known.values()
                self._known = {}
            self._known[key] = next(self._tables.numbers)
            work = self._work(varying=True, base=self._fixed_work)
            self._tables.new[self._known[key]] = WorkTable(self._number, *distinct_rows(work))
        if not self._tallies:
            self.fixed, self._fixed_work = self._known[key] if hot else None, np.zeros(0)
        return self._known[key]

    def _work(self, varying: bool, base: np.ndarray | int) -> np.ndarray:
        work = np.zeros((len(self._tiles), len(RESOURCES)), np.int64) + base
        for tiles, kernel in self._kernels:
            if (kernel.tally is not None) == varying:
                work[slice(None) if tiles is None else tiles - self._tiles.start] += kernel.work()
        return work


def _always(actions: list[Action]) -> Callable[[bool], list[Action]]:
    return lambda hot: actions


def _chain(backend: Backend, actions: list[Action], exchange: ExchangeActions | None) -> Callable[[], None]:
    if exchange is None or exchange.relay is None:
        return backend.chain(actions + (exchange.outward + exchange.inward if exchange else []))
    before, relay, after = backend.chain(actions + exchange.outward), exchange.relay, backend.chain(exchange.inward)

    def run() -> None:
        before()
        relay()
        after()

    return run
