"""The account of a run's cycles. Supersteps that did the same work are entered once, with a count."""

from dataclasses import dataclass, field, replace

import numpy as np

from ipusim.compiler.costs.pricing import compute_cycles, exchange_cycles, sync_cycles
from ipusim.compiler.executable import Executable, Superstep
from ipusim.ir.layout import distinct_rows
from ipusim.runtime.supersteps import WorkTable

MAX_ENTRIES = 4096
MAX_TIMELINE = 20_000


@dataclass(eq=False)
class Entry:
    """`count` executions of step number `step`, each of these cycles. `work` has the distinct rows of its tiles' work.

    A transfer has `transferred` bytes instead. Once a run has too many entries, those of a step whose work varies are
    `merged`: `work` is then the sum of the slowest tiles' rows and `compute` the sum of their cycles, over all `count`.
    """

    step: int
    count: int = 0
    compute: int = 0
    exchange: int = 0
    sync: int = 0
    transfer: int = 0
    transferred: int = 0
    slowest_tile: int = 0
    work: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.int64))
    merged: bool = False

    @property
    def total(self) -> int:
        return (
            self.compute * (1 if self.merged else self.count) + (self.exchange + self.sync + self.transfer) * self.count
        )


@dataclass
class Ledger:
    """`timeline` has the entries of the first supersteps and transfers in order; `tile_cycles`, each tile's compute."""

    tile_cycles: np.ndarray
    cycles: int = 0
    entries: list[Entry] = field(default_factory=list)
    timeline: list[Entry] = field(default_factory=list)


class Accountant:
    """Merges what the groups report. A superstep costs its slowest tile, plus exchange, plus sync."""

    def __init__(self, executable: Executable, groups: int, ledger: Ledger | None = None) -> None:
        self.executable = executable
        self._ledger = ledger or Ledger(np.zeros(executable.tiles, np.int64))
        self._tables: list[dict[int, WorkTable]] = [{} for _ in range(groups)]
        self._entries: dict[tuple[int, ...], Entry] = {}
        # The tables behind each entry, and how many of its executions are not yet in the tiles' totals.
        self._unsettled: dict[Entry, tuple[list[WorkTable], int]] = {}
        # The device time before the supersteps last entered, and after each of them.
        self.times = np.zeros(1, np.int64)

    @property
    def cycles(self) -> int:
        return self._ledger.cycles

    def ledger(self) -> Ledger:
        for tables, count in self._unsettled.values():
            self._ledger.tile_cycles = self._ledger.tile_cycles + count * self._cycles_per_tile(tables)
        self._unsettled = {}
        return self._ledger

    def learn(self, group: int, tables: dict[int, WorkTable]) -> None:
        self._tables[group] |= tables

    def retire(self, group: int, numbers: list[int]) -> None:
        for number in numbers:
            del self._tables[group][number]

    def enter(self, traces: list[list[int]]) -> Entry | None:
        """Each trace has one group's table numbers, superstep by superstep. Gives the entry of the last."""
        self.times = np.array([self.cycles])
        if not traces[0]:
            return None
        kinds, order = distinct_rows(np.array(traces).T)
        entries = [
            self._count(tuple(kind), count)
            for kind, count in zip(kinds.tolist(), np.bincount(order).tolist(), strict=True)
        ]
        costs = np.array([entry.compute + entry.exchange + entry.sync for entry in entries])
        self.times = np.cumsum(np.concatenate([self.times, costs[order]]))
        self._ledger.timeline += [entries[kind] for kind in order[: MAX_TIMELINE - len(self._ledger.timeline)]]
        if len(self._entries) > MAX_ENTRIES + len(self.executable.steps):
            self._merge()
        return entries[order[-1]]

    def transfer(self, step: int, size: int, cycles: int) -> None:
        if (-1, step) not in self._entries:
            self._entries[-1, step] = Entry(step, transfer=cycles, transferred=size)
            self._ledger.entries.append(self._entries[-1, step])
        self._entries[-1, step].count += 1
        self._ledger.cycles += cycles
        self._ledger.timeline += [self._entries[-1, step]][: MAX_TIMELINE - len(self._ledger.timeline)]

    def _count(self, numbers: tuple[int, ...], count: int) -> Entry:
        tables = [known[number] for known, number in zip(self._tables, numbers, strict=True)]
        if numbers not in self._entries:
            self._entries[numbers] = self._price(tables)
            self._ledger.entries.append(self._entries[numbers])
        entry = self._entries[numbers]
        entry.count += count
        self._unsettled[entry] = tables, self._unsettled.get(entry, (None, 0))[1] + count
        self._ledger.cycles += (entry.compute + entry.exchange + entry.sync) * count
        return entry

    def _price(self, tables: list[WorkTable]) -> Entry:
        step, machine = self.executable.steps[tables[0].step], self.executable.machine
        assert isinstance(step, Superstep)
        cycles = self._cycles_per_tile(tables)
        return Entry(
            step=tables[0].step,
            compute=int(cycles.max()),
            exchange=exchange_cycles(step.traffic, machine),
            sync=sync_cycles(step.traffic, machine),
            slowest_tile=int(cycles.argmax()),
            work=distinct_rows(np.concatenate([table.rows for table in tables]))[0],
        )

    def _cycles_per_tile(self, tables: list[WorkTable]) -> np.ndarray:
        return np.concatenate([compute_cycles(table.rows, self.executable.machine)[table.which] for table in tables])

    def _merge(self) -> None:
        ledger, by_step = self.ledger(), dict[int, list[Entry]]()
        for entry in ledger.entries:
            by_step.setdefault(entry.step, []).append(entry)
        ledger.entries = [self._merged(entries) if len(entries) > 1 else entries[0] for entries in by_step.values()]
        self._entries = {key: entry for key, entry in self._entries.items() if len(by_step[entry.step]) == 1}

    def _merged(self, entries: list[Entry]) -> Entry:
        total = replace(entries[-1], count=sum(entry.count for entry in entries))
        if total.transfer:
            return total
        total.merged, total.compute, total.work = True, 0, np.zeros_like(total.work[:1])
        for entry in entries:
            times = 1 if entry.merged else entry.count
            total.compute += entry.compute * times
            total.work += entry.work[compute_cycles(entry.work, self.executable.machine).argmax()] * times
            entry.work = entry.work[:0].copy()
        return total
