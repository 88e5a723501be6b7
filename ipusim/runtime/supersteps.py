"""A superstep made ready to run on one group, and the tables of work that it reports."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ipusim.backends.interface import Action, Backend, Prepared
from ipusim.compiler.costs.work import RESOURCES
from ipusim.compiler.executable import Superstep
from ipusim.ir.layout import distinct_rows
from ipusim.ir.program import Compute, Declare
from ipusim.runtime.crew import WorkTable
from ipusim.runtime.exchange.actions import Work, chain
from ipusim.runtime.sram import Sram

_MAX_REMEMBERED = 64
# A backend's costly preparations take about as long as this many runs save.
HOT_RUNS = 16


class Tables:
    """The numbering of a crew's distinct tables of work, and the changes to it that are not reported yet."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._new: dict[int, WorkTable] = {}
        self._retired: list[int] = []

    def add(self, table: WorkTable) -> int:
        number = next(self._numbers)
        self._new[number] = table
        return number

    def retire(self, numbers: Iterable[int]) -> None:
        self._retired += numbers

    def news(self) -> tuple[dict[int, WorkTable], list[int]]:
        """The tables added and those retired since the last call."""
        news = self._new, self._retired
        self._new = {}
        self._retired = []
        return news


class ReadySuperstep:
    """Step number `number` of the executable, compiled for one group.

    `run` runs it and finds its table of work. Once `settled_table` is set, neither the table nor the actions will
    change any more, and calling `whole` is enough. Within a node, that is a single native call.
    """

    whole: Callable[[], None]

    def __init__(
        self, number: int, step: Superstep, sram: Sram, backend: Backend, exchange: Sequence[Work], tables: Tables
    ) -> None:
        self._number = number
        self._tiles = sram.tiles
        self._backend = backend
        self._exchange = exchange
        self._tables = tables
        # Each phase gives its actions, for the heat of the superstep.
        self._phases: list[Callable[[float], list[Action]]] = []
        # Each kernel comes with the rows of the table that its work adds to.
        self._kernels: list[tuple[np.ndarray | slice, Prepared]] = []
        for phase in step.phases:
            if isinstance(phase, Declare) and phase.out in sram.executable.slots:
                self._phases.append(_always(backend.declare(phase.out, sram.data(phase.out))))
            elif isinstance(phase, Compute):
                self._add_kernel(phase, sram)
        self._tallies = [kernel.tally for _, kernel in self._kernels if kernel.tally is not None]
        self.forget()

    def forget(self) -> None:
        """A new run begins, perhaps with other constants."""
        self.settled_table: int | None = None
        self._table_for_tallies: dict[bytes, int] = {}
        self._runs = 0

    def exchange(self) -> None:
        chain(self._backend, self._exchange)()

    def run(self, compute_only: bool = False) -> int:
        """Gives the number of the table of its work."""
        self._runs += 1
        heat = self._runs / HOT_RUNS
        if self._runs in (1, HOT_RUNS // 4, HOT_RUNS):
            self._compute = [action for actions in self._phases for action in actions(heat)]
            self.whole = chain(self._backend, [*self._compute, *self._exchange])
        if self._runs == 1:
            self._constant_work = self._work(varying=False)
        if compute_only:
            chain(self._backend, self._compute)()
        else:
            self.whole()

        tallies = b"".join([tally.tobytes() for tally in self._tallies])
        if tallies not in self._table_for_tallies:
            self._add_table(tallies)
        table = self._table_for_tallies[tallies]
        if heat >= 1 and not self._tallies:
            self.settled_table = table
        return table

    def _add_kernel(self, compute: Compute, sram: Sram) -> None:
        launch = sram.launch(self._number, compute)
        if len(launch.tiles):
            kernel = self._backend.launch(launch)
            rows = slice(None) if compute.tiles is None else launch.tiles - self._tiles.start
            self._kernels.append((rows, kernel))
            self._phases.append(kernel.actions)

    def _add_table(self, tallies: bytes) -> None:
        if len(self._table_for_tallies) >= _MAX_REMEMBERED:
            self._tables.retire(self._table_for_tallies.values())
            self._table_for_tallies = {}
        work = self._constant_work
        if self._tallies:
            work = work + self._work(varying=True)
        else:
            self._constant_work = np.zeros(0)  # No other table will come, and a row for each tile takes much room.
        self._table_for_tallies[tallies] = self._tables.add(WorkTable(self._number, *distinct_rows(work)))

    def _work(self, varying: bool) -> np.ndarray:
        """A row for each tile, summed over the kernels whose work depends on the data, or over the others."""
        work = np.zeros((len(self._tiles), len(RESOURCES)), np.int64)
        for rows, kernel in self._kernels:
            if (kernel.tally is not None) == varying:
                work[rows] += kernel.work()
        return work


def _always(actions: list[Action]) -> Callable[[float], list[Action]]:
    return lambda heat: actions
