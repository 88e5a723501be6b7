"""Prices a program from its executable, without running it."""

import functools
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ipusim.backends import make_backend
from ipusim.backends.fused_work import fused_work
from ipusim.backends.interface import Launch, Operand
from ipusim.compiler import compile_graph
from ipusim.compiler.costs.counters import add_counters
from ipusim.compiler.costs.pricing import compute_cycles, exchange_cycles, sync_cycles, transfer_cycles, transferred
from ipusim.compiler.costs.ranges import NO_TIME, Bill, TimeRange
from ipusim.compiler.costs.work import RESOURCES
from ipusim.compiler.executable import Executable, Superstep
from ipusim.compiler.rehearsal import rehearse
from ipusim.compiler.unflattening import Outline, unflatten
from ipusim.dsl.program import Program
from ipusim.errors import InputError
from ipusim.ir.layout import Layout, distinct_rows, offsets_of
from ipusim.ir.program import Branch, Call, Compute, HostCall, Repeat, Source, Step, Transfer, Variable, While
from ipusim.ir.sources import PatternSource

# Each tile's cycles are summed in an int64.
_MAX_CYCLES = (1 << 63) - 1


@dataclass(frozen=True)
class Estimate:
    """What a run would report. `cycles` is the sum of the four phases; `tile_cycles` has each tile's own compute."""

    supersteps: int
    cycles: int
    device_seconds: float
    compute_cycles: int
    exchange_cycles: int
    sync_cycles: int
    transfer_cycles: int
    exchanged_bytes: int
    peak_tile_bytes: int
    tile_cycles: np.ndarray = field(repr=False, compare=False)
    range: TimeRange = field(default=NO_TIME, repr=False)


def estimate(program: Program) -> Estimate:
    """The exact cost of a program whose path is fixed, with no input and no memory for its tensors.

    Repeat counts must be Python integers, with no `if_` or `while_`. The loops and branches of codelets may depend only
    on sizes and on data given to `tensor(...)` that the program never writes.

    >>> with ipu.Program(tiles=4) as program:
    ...     ipu.output("total", ipu.input("x", 1000).sum())
    >>> ipu.estimate(program).cycles == ipu.run(program, {"x": np.ones(1000)}).cycles
    True
    """
    if program._blocks:
        raise InputError("The program is still being traced. Estimate it after its `with` block.")
    executable = compile_graph(program._graph)
    counter = WorkCounter(executable, program._graph.initial)
    totals = _Totals(executable)
    for step, times in _executions(unflatten(executable.steps)).items():
        if isinstance(step, Superstep):
            totals.add_superstep(step, counter.work(step), times)
        elif isinstance(step, Transfer | HostCall):
            totals.add_transfer(step, times)
    return totals.estimate()


class _Totals:
    """The costs of the steps so far."""

    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self._machine = executable.machine
        self._bill = Bill(executable.machine)
        self._supersteps = 0
        self._compute = 0
        self._exchange = 0
        self._sync = 0
        self._transfer = 0
        self._exchanged_bytes = 0
        self._tile_cycles = np.zeros(executable.tiles, np.int64)

    def add_superstep(self, step: Superstep, work: np.ndarray, times: int) -> None:
        cycles = compute_cycles(work, self._machine)
        self._compute += times * int(cycles.max())
        if self._compute > _MAX_CYCLES:
            raise InputError(f"{step.where}: repeated {times:,} times, this takes more than 2^63 cycles.")
        # Only a step that computes nothing can be repeated more often than an int64 can say.
        if cycles.any():
            self._tile_cycles += cycles * times
            self._bill.add_compute(work, times)
        self._bill.add_exchange(step.traffic, times)
        self._supersteps += times
        self._exchange += times * exchange_cycles(step.traffic, self._machine)
        self._sync += times * sync_cycles(step.traffic, self._machine)
        if step.traffic:
            self._exchanged_bytes += times * step.traffic.bytes

    def add_transfer(self, step: Transfer | HostCall, times: int) -> None:
        moved = transferred(step, self._machine, self._executable.tiles)
        cycles = times * transfer_cycles(moved, self._machine)
        self._transfer += cycles
        self._bill.add_transfers(moved.memory, cycles)

    def estimate(self) -> Estimate:
        cycles = self._compute + self._exchange + self._sync + self._transfer
        return Estimate(
            supersteps=self._supersteps,
            cycles=cycles,
            device_seconds=cycles / self._machine.clock,
            compute_cycles=self._compute,
            exchange_cycles=self._exchange,
            sync_cycles=self._sync,
            transfer_cycles=self._transfer,
            exchanged_bytes=self._exchanged_bytes,
            peak_tile_bytes=int(self._executable.memory.peak.max()),
            tile_cycles=self._tile_cycles,
            range=self._bill.time_range(cycles),
        )


def _executions(outline: Outline) -> Counter[Step]:
    """How often each step of a program runs."""

    @functools.cache
    def in_function(number: int) -> Counter[Step]:
        return in_body(outline.functions[number])

    def in_body(body: list[Step]) -> Counter[Step]:
        counts: Counter[Step] = Counter()
        for step in body:
            match step:
                case Repeat(count=int(count)):
                    if count > 0:
                        counts.update({inner: count * times for inner, times in in_body(step.body).items()})
                case Repeat() | While() | Branch():
                    raise InputError(
                        f"{step.where}: this branch or loop is decided on the device, so its cost is not known in "
                        "advance. Use repeat(n) with a Python integer, or run the program."
                    )
                case Call():
                    counts.update(in_function(step.function))
                case _:
                    counts[step] += 1
        return counts

    return in_body(outline.main)


class WorkCounter:
    """The counter of supersteps' work. A codelet is rehearsed, which reads only the tensors that steer it."""

    def __init__(self, executable: Executable, initial: dict[Variable, np.ndarray | Source]) -> None:
        self._executable = executable
        self._initial = dict(initial)
        self._backend = make_backend("llvm", executable.machine)

    def work(self, step: Superstep) -> np.ndarray:
        """A row of work for each tile."""
        work = np.zeros((self._executable.tiles, len(RESOURCES)), np.int64)
        for compute in step.computes:
            if compute.tiles is None:
                # Work on replicated values is the same on every tile, so tile 0 stands for all.
                work += self._kernel_work(compute, np.zeros(1, np.int64))
            elif len(compute.tiles):
                tiles = np.ascontiguousarray(compute.tiles, np.int64)
                work[tiles] += self._kernel_work(compute, tiles)
        return work

    def _kernel_work(self, compute: Compute, tiles: np.ndarray) -> np.ndarray:
        sizes_only = self._launch(compute, tiles, reads=frozenset())
        fused = fused_work(sizes_only, self._backend.workers)
        return fused() if fused else self._codelet_work(compute, tiles)

    def _codelet_work(self, compute: Compute, tiles: np.ndarray) -> np.ndarray:
        # Imported late, so that ipusim loads where llvmlite does not.
        from ipusim.backends.llvm.rehearsals import Rehearsal

        kernel = compute.kernel
        counted = add_counters(kernel, self._executable.machine)
        known = {buffer for buffer in kernel.buffers if self._is_known(compute.args[buffer.id])}
        split = rehearse(kernel.body, counted, known)
        if split is None:
            raise InputError(
                f"{compute.where}: codelet '{kernel.name}' prints, or has a loop or branch that depends on an input or "
                "on computed values, so its cost is not known in advance. Run the program."
            )
        rehearsal = Rehearsal(self._backend, kernel, counted, split)
        steering = {number: self._initial[compute.args[number]] for number in split.reads}
        patterns = {number: source for number, source in steering.items() if isinstance(source, PatternSource)}
        if len(patterns) == len(steering) and not rehearsal.asks_for_tile:
            samples, sample_of_tile = _samples(self._launch(compute, tiles, frozenset()), patterns)
            return rehearsal.run(samples, np.arange(len(samples.tiles))).per_row()[sample_of_tile]
        launch = self._launch(compute, tiles, split.reads)
        return rehearsal.run(launch, rehearsal.models(launch)).per_row()

    def _is_known(self, variable: Variable) -> bool:
        """Whether a variable has the same contents in every run, and at every step."""
        return variable in self._initial and self._executable.is_constant(variable)

    def _launch(self, compute: Compute, tiles: np.ndarray, reads: frozenset[int]) -> Launch:
        """A launch in which only the arguments numbered in `reads` have data."""
        operands = []
        for number, variable in enumerate(compute.args):
            is_read = number in reads
            data = self._contents(variable) if is_read else np.zeros(0, variable.dtype.storage)
            operands.append(Operand(variable, data, _parts(variable.layout, tiles), constant=is_read))
        return Launch(compute.kernel, tuple(operands), tiles)

    def _contents(self, variable: Variable) -> np.ndarray:
        contents = self._initial[variable]
        if isinstance(contents, Source):
            data = np.empty(variable.layout.size, variable.dtype.storage)
            contents.fill(range(self._executable.tiles), data)
            self._initial[variable] = data
            return data
        return np.ascontiguousarray(contents)


def _samples(launch: Launch, patterns: dict[int, PatternSource]) -> tuple[Launch, np.ndarray]:
    """The launch on one tile of each kind, and the kind of each of its tiles.

    Only those tiles get the data of the arguments `patterns`, so a program can be priced that no host could hold.
    """
    columns = [np.zeros_like(launch.tiles)]
    columns += [operand.lengths for operand in launch.operands]
    columns += [source.pattern_of_tile[launch.tiles] for source in patterns.values()]
    _, kinds = distinct_rows(np.column_stack(columns))
    _, firsts = np.unique(kinds, return_index=True)
    samples = launch.only(firsts)
    operands = []
    for number, operand in enumerate(samples.operands):
        starts = offsets_of(operand.lengths)
        data = operand.data
        if number in patterns:
            data = np.empty(starts[-1], data.dtype)
            for row, tile in enumerate(samples.tiles):
                patterns[number].fill(range(tile, tile + 1), data[starts[row] : starts[row + 1]])
        parts = np.column_stack([starts[:-1], operand.lengths])
        operands.append(Operand(operand.variable, data, parts, constant=number in patterns))
    return Launch(launch.kernel, tuple(operands), samples.tiles), kinds


def _parts(layout: Layout, tiles: np.ndarray) -> np.ndarray:
    """A row (start, length) for each tile, in the whole of a variable's storage."""
    if layout.replicated:
        return np.tile(np.array([0, layout.size], np.int64), (len(tiles), 1))
    starts = layout.start_of(tiles)
    stops = layout.start_of(tiles + 1)
    return np.column_stack([starts, stops - starts]).astype(np.int64, copy=False)
