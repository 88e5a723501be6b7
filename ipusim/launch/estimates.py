"""Prices a program from its executable, without running it."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ipusim.backends import make_backend
from ipusim.backends.fused import fused_work
from ipusim.backends.interface import Launch, Operand
from ipusim.compiler import compile_graph
from ipusim.compiler.costs.counters import add_counters
from ipusim.compiler.costs.pricing import compute_cycles, exchange_cycles, sync_cycles, transfer_cycles
from ipusim.compiler.costs.work import RESOURCES
from ipusim.compiler.executable import CountDown, Enter, Executable, Jump, Return, StartCount, Superstep
from ipusim.compiler.rehearsal import rehearse
from ipusim.dsl.program import Program
from ipusim.errors import InputError
from ipusim.ir.code import Op, walk
from ipusim.ir.layout import distinct_rows
from ipusim.ir.program import Compute, HostCall, Source, Step, Transfer, Variable

# Tiles are compared by the tables that steer them only if those are this short.
_LONGEST_COMPARED = 256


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


def estimate(program: Program) -> Estimate:
    """The exact cost of a program whose path is fixed, with no input and no memory for its tensors.

    Repeat counts must be Python integers, with no `if_` or `while_`. The loops and branches of codelets may depend only
    on sizes and on data given to `tensor(...)` that the program never writes.
    """
    if program._blocks:
        raise InputError("The program is still being traced. Estimate it after its `with` block.")
    executable = compile_graph(program._graph)
    machine, counter = executable.machine, _WorkCounter(executable, program._graph.initial)
    phases = dict.fromkeys(("compute_cycles", "exchange_cycles", "sync_cycles", "transfer_cycles"), 0)
    supersteps, exchanged, tile_cycles = 0, 0, np.zeros(executable.tiles, np.int64)
    for step, times in _executions(executable.steps, 0, {}).items():
        if isinstance(step, Superstep):
            cycles = compute_cycles(counter.work(step), machine)
            phases["compute_cycles"] += times * int(cycles.max())
            if phases["compute_cycles"] >= 1 << 63:
                raise InputError(f"{step.where}: repeated {times:,} times, this takes more than 2^63 cycles.")
            phases["exchange_cycles"] += times * exchange_cycles(step.traffic, machine)
            phases["sync_cycles"] += times * sync_cycles(step.traffic, machine)
            tile_cycles += cycles * times if cycles.any() else 0
            supersteps, exchanged = supersteps + times, exchanged + times * (step.traffic.bytes if step.traffic else 0)
        elif isinstance(step, Transfer | HostCall):
            phases["transfer_cycles"] += times * transfer_cycles(*_moved(step), machine)
    total = sum(phases.values())
    return Estimate(
        supersteps=supersteps,
        cycles=total,
        device_seconds=total / machine.clock,
        exchanged_bytes=exchanged,
        peak_tile_bytes=int(executable.memory.peak.max()),
        tile_cycles=tile_cycles,
        **phases,
    )


def _executions(steps: list[Step], at: int, functions: dict[int, Counter[Step]]) -> Counter[Step]:
    """How often each step runs, from step number `at` to the end of its loop or function."""
    counts: Counter[Step] = Counter()
    while not isinstance(step := steps[at], Return) and not (isinstance(step, Jump) and step.target < at):
        at += 1
        if isinstance(step, Jump) or (isinstance(step, StartCount) and not isinstance(step.count, int)):
            raise InputError(
                f"{step.where}: this branch or loop is decided on the device, so its cost is not known in advance. "
                "Use repeat(n) with a Python integer, or run the program."
            )
        if isinstance(step, StartCount):
            head = steps[at]
            assert isinstance(head, CountDown) and isinstance(step.count, int)
            if step.count > 0:
                counts.update({inner: n * step.count for inner, n in _executions(steps, at + 1, functions).items()})
            at = head.target
        elif isinstance(step, Enter):
            if step.target not in functions:
                functions[step.target] = _executions(steps, step.target, functions)
            counts.update(functions[step.target])
        else:
            counts[step] += 1
    return counts


def _moved(step: Transfer | HostCall) -> tuple[int, str]:
    if isinstance(step, HostCall):
        return sum(v.layout.size * v.dtype.itemsize for v in step.reads() + step.writes()), "host"
    size = min(step.source.layout.size, step.target.layout.size) * step.source.dtype.itemsize
    return size, "host" if "host" in (step.source.space, step.target.space) else "remote"


class _WorkCounter:
    """Counts a codelet by its rehearsal, which reads only the tensors that steer it."""

    def __init__(self, executable: Executable, initial: dict[Variable, np.ndarray | Source]) -> None:
        self._executable, self._initial = executable, dict(initial)
        self._backend = make_backend("llvm", executable.machine.workers)

    def work(self, step: Superstep) -> np.ndarray:
        work = np.zeros((self._executable.tiles, len(RESOURCES)), np.int64)
        for compute in step.computes:
            tiles = np.zeros(1, np.int64) if compute.tiles is None else np.ascontiguousarray(compute.tiles, np.int64)
            if len(tiles):
                fused = fused_work(self._launch(compute, tiles, frozenset()), self._executable.machine.workers)
                work[slice(None) if compute.tiles is None else tiles] += (
                    fused() if fused else self._rehearsed(compute, tiles)
                )
        return work

    def _rehearsed(self, compute: Compute, tiles: np.ndarray) -> np.ndarray:
        from ipusim.backends.llvm.calls import NativeKernel, chain
        from ipusim.backends.llvm.kernels import write_module

        kernel, counted = compute.kernel, add_counters(compute.kernel.body)
        known = {
            buffer
            for buffer, variable in zip(kernel.buffers, compute.args, strict=True)
            if variable in self._initial and self._executable.is_constant(variable)
        }
        split = rehearse(kernel.body, counted, known)
        if split is None:
            raise InputError(
                f"{compute.where}: codelet '{kernel.name}' prints, or has a loop or branch that depends on an input or "
                "on computed values, so its cost is not known in advance. Run the program."
            )
        launch = self._launch(compute, tiles, split.reads)
        chosen, which = _representatives(launch, split.reads)
        tally = np.zeros((len(chosen), len(counted.work)), np.int64)
        module = write_module(kernel.buffers, split.rehearsal, self._backend.workers)
        rehearsal = NativeKernel(self._backend, kernel, module, hot=False)
        chain([rehearsal.call(launch.only(chosen), tally)])()
        return np.asarray(tally @ counted.work)[which]

    def _launch(self, compute: Compute, tiles: np.ndarray, reads: frozenset[int]) -> Launch:
        """Only the arguments numbered in `reads` have data."""
        operands = []
        for number, variable in enumerate(compute.args):
            layout = variable.layout
            parts = np.tile(np.array([0, layout.size], np.int64), (len(tiles), 1))
            if not layout.replicated:
                parts[:, 0] = layout.start_of(tiles)
                parts[:, 1] = layout.start_of(tiles + 1) - parts[:, 0]
            data = self._contents(variable) if number in reads else np.zeros(0, variable.dtype.storage)
            operands.append(Operand(variable, data, parts, number in reads))
        return Launch(compute.kernel, tuple(operands), tiles)

    def _contents(self, variable: Variable) -> np.ndarray:
        contents = self._initial[variable]
        if isinstance(contents, Source):
            data = np.empty(variable.layout.size, variable.dtype.storage)
            contents.fill(range(self._executable.tiles), data)
            contents = self._initial[variable] = data
        return np.ascontiguousarray(contents)


def _representatives(launch: Launch, reads: frozenset[int]) -> tuple[np.ndarray, np.ndarray]:
    """One of each set of a launch's tiles that must take the same path, and for each tile its set."""
    steering = [launch.operands[number] for number in reads if not launch.operands[number].variable.layout.replicated]
    if any(isinstance(statement, Op) and statement.op == "tile_id" for statement in walk(launch.kernel.body)) or any(
        operand.parts[:, 1].max() > _LONGEST_COMPARED for operand in steering
    ):
        return np.arange(len(launch.tiles)), np.arange(len(launch.tiles))
    columns = [np.zeros_like(launch.tiles), *(operand.parts[:, 1] for operand in launch.operands)]
    for operand in steering:
        starts, lengths = operand.parts.T[:, :, None]
        places = np.arange(lengths.max())
        bits = operand.data.view(f"i{operand.data.itemsize}")
        columns.append(bits[np.where(places < lengths, starts + places, 0)])
    which = distinct_rows(np.column_stack(columns))[1]
    return np.unique(which, return_index=True)[1], which
