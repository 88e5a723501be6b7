"""The account of a run's cycles. Supersteps that did the same work are entered once, with a count."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from ipusim.compiler.costs.pricing import compute_cycles, exchange_cycles, sync_cycles, transferred
from ipusim.compiler.costs.ranges import Bill, TimeRange
from ipusim.compiler.executable import Executable, Superstep
from ipusim.ir.program import HostCall, Transfer
from ipusim.runtime.crew import Report, WorkTable

MAX_ENTRIES = 4096
MAX_TIMELINE = 20_000


@dataclass(eq=False)
class Entry:
    """A set of `count` executions of step number `step`, each of these cycles.

    `work` has the distinct rows of its tiles' work. A transfer has `transferred` bytes instead.

    Once a run has too many entries, those of a step whose work varies are `merged`. `work` is then the sum of the
    slowest tiles' rows and `compute` the sum of their cycles, over all `count`.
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
        compute = self.compute if self.merged else self.compute * self.count
        return compute + (self.exchange + self.sync + self.transfer) * self.count


@dataclass
class Ledger:
    """A run's account so far.

    `timeline` has the entries of the first supersteps and transfers, in order. `tile_cycles` has each tile's compute.
    """

    tile_cycles: np.ndarray
    cycles: int = 0
    entries: list[Entry] = field(default_factory=list)
    timeline: list[Entry] = field(default_factory=list)

    def time_range(self, executable: Executable) -> TimeRange:
        bill = Bill(executable.machine)
        for entry in self.entries:
            step = executable.steps[entry.step]
            if isinstance(step, Superstep):
                bill.add_compute(entry.work, 1 if entry.merged else entry.count)
                bill.add_exchange(step.traffic, entry.count)
            elif isinstance(step, Transfer | HostCall):
                bill.add_transfers(transferred(step, executable.machine, executable.tiles).memory, entry.total)
        return bill.time_range(sum(entry.total for entry in self.entries))


class Accountant:
    """The keeper of a ledger. A superstep costs its slowest tile's compute, plus its exchange, plus its sync."""

    def __init__(self, executable: Executable, ledger: Ledger | None = None) -> None:
        self._executable = executable
        self._ledger = ledger or Ledger(np.zeros(executable.tiles, np.int64))
        self._tables: dict[int, WorkTable] = {}
        self._entry_of_table: dict[int, Entry] = {}
        self._entry_of_transfer: dict[int, Entry] = {}
        # How often each table was used since the tiles' totals were last brought up to date, which is costly.
        self._unsettled = Counter[int]()

    @property
    def cycles(self) -> int:
        return self._ledger.cycles

    def totals(self) -> tuple[int, TimeRange]:
        """The cycles so far, and their range."""
        return self.cycles, self._ledger.time_range(self._executable)

    def ledger(self) -> Ledger:
        for number in list(self._unsettled):
            self._settle(number)
        return self._ledger

    def enter(self, report: Report) -> tuple[Entry | None, np.ndarray]:
        """Enter a window. Gives its last superstep's entry, and the device time before it and after each superstep."""
        self._tables |= report.tables
        before = self.cycles
        numbers, which, counts = np.unique(report.trace, return_inverse=True, return_counts=True)
        entries = [self._count(number, count) for number, count in zip(numbers.tolist(), counts.tolist(), strict=True)]
        costs = np.array([entry.compute + entry.exchange + entry.sync for entry in entries], np.int64)
        times = np.cumsum(np.concatenate([[before], costs[which]]))
        self._ledger.cycles = int(times[-1])
        self._ledger.timeline += [entries[kind] for kind in which[: self._room_in_timeline]]

        for number in report.retired:
            self._settle(number)
            del self._tables[number]
            self._entry_of_table.pop(number, None)
        if len(self._ledger.entries) > MAX_ENTRIES + len(self._executable.steps):
            self._merge()
        return entries[which[-1]] if entries else None, times

    def transfer(self, step: int, size: int, cycles: int) -> None:
        if step not in self._entry_of_transfer:
            self._entry_of_transfer[step] = Entry(step, transfer=cycles, transferred=size)
            self._ledger.entries.append(self._entry_of_transfer[step])
        entry = self._entry_of_transfer[step]
        entry.count += 1
        self._ledger.cycles += cycles
        if self._room_in_timeline:
            self._ledger.timeline.append(entry)

    @property
    def _room_in_timeline(self) -> int:
        return MAX_TIMELINE - len(self._ledger.timeline)

    def _count(self, number: int, count: int) -> Entry:
        if number not in self._entry_of_table:
            self._entry_of_table[number] = self._price(self._tables[number])
            self._ledger.entries.append(self._entry_of_table[number])
        entry = self._entry_of_table[number]
        entry.count += count
        self._unsettled[number] += count
        return entry

    def _price(self, table: WorkTable) -> Entry:
        machine = self._executable.machine
        step = self._executable.steps[table.step]
        assert isinstance(step, Superstep)
        cycles = self._cycles_per_tile(table)
        return Entry(
            step=table.step,
            compute=int(cycles.max()),
            exchange=exchange_cycles(step.traffic, machine),
            sync=sync_cycles(step.traffic, machine),
            slowest_tile=int(cycles.argmax()),
            work=table.rows,
        )

    def _settle(self, number: int) -> None:
        if count := self._unsettled.pop(number, 0):
            self._ledger.tile_cycles = self._ledger.tile_cycles + count * self._cycles_per_tile(self._tables[number])

    def _cycles_per_tile(self, table: WorkTable) -> np.ndarray:
        return compute_cycles(table.rows, self._executable.machine)[table.which]

    def _merge(self) -> None:
        """Leave one entry for each step."""
        by_step: dict[int, list[Entry]] = {}
        for entry in self._ledger.entries:
            by_step.setdefault(entry.step, []).append(entry)
        self._ledger.entries = [self._merged(alike) if len(alike) > 1 else alike[0] for alike in by_step.values()]
        kept = set(self._ledger.entries)
        self._entry_of_table = {number: entry for number, entry in self._entry_of_table.items() if entry in kept}
        self._entry_of_transfer = {step: entry for step, entry in self._entry_of_transfer.items() if entry in kept}

    def _merged(self, entries: list[Entry]) -> Entry:
        total = replace(entries[-1], count=sum(entry.count for entry in entries))
        if total.transfer:
            return total
        total.merged = True
        total.compute = 0
        total.work = np.zeros_like(total.work[:1])
        for entry in entries:
            times = 1 if entry.merged else entry.count
            slowest = compute_cycles(entry.work, self._executable.machine).argmax()
            total.compute += entry.compute * times
            total.work += entry.work[slowest] * times
            # The timeline may still hold the entry, and needs only its cycles.
            entry.work = entry.work[:0].copy()
        return total
