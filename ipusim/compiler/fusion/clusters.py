"""Writes the kernel of a fused cluster, and the tree that finishes its reductions."""

import os
from dataclasses import replace

import numpy as np

from ipusim.ir.arithmetic import Arithmetic, Operand
from ipusim.ir.builder import Builder
from ipusim.ir.code import Atom, Buffer, Const, Fold, Kernel, Spread, Store
from ipusim.ir.layout import Blocks, Layout, offsets_of
from ipusim.ir.program import Compute, Copy, Declare, Exchange, Graph, Map, Read, Reduce, Step, Variable
from ipusim.ir.types import INT32

FAN_IN = 64


class Cluster:
    """Elementwise steps and reductions over one extent, in order."""

    def __init__(self, *steps: Map | Reduce) -> None:
        self.layout = (steps[0].out if isinstance(steps[0], Map) else steps[0].source).layout
        self.steps: list[Map | Reduce] = []
        self.read: set[Variable] = set()
        self.written: set[Variable] = set()
        self.folded: set[Variable] = set()
        for step in steps:
            self.add(step)

    def add(self, step: Map | Reduce) -> None:
        self.steps.append(step)
        self.read.update(step.reads())
        self.written.add(step.out)
        if isinstance(step, Reduce):
            self.folded.add(step.out)

    def reads(self) -> set[Variable]:
        return self.read

    def writes(self) -> set[Variable]:
        return self.written


def lower_cluster(cluster: Cluster, escaping: set[Variable], graph: Graph) -> list[Step]:
    """Only the `escaping` results are stored. The others stay in registers."""
    steps = _reduce_across_tiles(cluster, escaping, graph, None)
    stage = tuple(os.path.commonprefix([step.stage for step in cluster.steps])) or cluster.steps[-1].stage
    for step in steps:
        step.stage, step.where = stage, cluster.steps[-1].where
    return steps


def _reduce_across_tiles(cluster: Cluster, escaping: set[Variable], graph: Graph, name: str | None) -> list[Step]:
    """Each tile folds its own elements, and runs of up to FAN_IN tiles of an IPU send their parts to their first.

    When each IPU has one part, runs of IPUs do the same. Once at most FAN_IN parts are left, every tile gets them all.
    """
    totals = [step for step in cluster.steps if isinstance(step, Reduce) and not step.per_tile]
    tiles = cluster.layout.tiles
    if cluster.layout.replicated or not totals:
        return _KernelWriter(cluster, escaping).steps(name)

    def like(total: Reduce, layout: Layout) -> Variable:
        variable = Variable(
            len(graph.variables), f"partial {total.op}", total.out.dtype, layout, (layout.size,), total.where
        )
        graph.variables.append(variable)
        return variable

    one_each, meeting = Layout(tiles, np.arange(len(tiles) + 1)), _meeting_places(tiles, graph.machine.tiles_per_ipu)
    parts = {total: like(total, one_each) for total in totals}
    gathered = {total: like(total, meeting) for total in totals}
    local = Cluster(*(replace(s, out=parts[s], per_tile=True) if s in parts else s for s in cluster.steps))  # type: ignore
    start = np.zeros(1, np.int64)
    blocks = Blocks.plan(one_each, meeting, start, start, len(tiles))
    following = Cluster(*(replace(total, source=gathered[total]) for total in totals))
    return [
        *_KernelWriter(local, escaping).steps(name),
        *map(Declare, gathered.values()),
        Exchange(tuple(Copy(parts[total], gathered[total], blocks) for total in totals)),
        *_reduce_across_tiles(following, set(), graph, "combine"),
    ]


def _meeting_places(tiles: np.ndarray, tiles_per_ipu: int) -> Layout:
    if len(tiles) <= FAN_IN:
        return Layout.everywhere(len(tiles))
    ipus = tiles // tiles_per_ipu
    rank = np.arange(len(tiles)) - (np.searchsorted(ipus, ipus) if np.any(ipus[1:] == ipus[:-1]) else 0)
    roots = np.flatnonzero(rank % FAN_IN == 0)
    return Layout(tiles[roots], offsets_of(np.diff(roots, append=len(tiles))))


class _KernelWriter:
    def __init__(self, cluster: Cluster, escaping: set[Variable]) -> None:
        self.cluster, self.escaping = cluster, escaping
        self.builder = Builder()
        self.arithmetic = Arithmetic(self.builder)
        self.index = self.builder.register(INT32)
        self.buffers: dict[Variable, Buffer] = {}
        self.values: dict[Read, Atom] = {}
        self.loaded: set[Variable] = set()

    def steps(self, name: str | None) -> list[Step]:
        builder, layout = self.builder, self.cluster.layout
        folds: dict[Variable, Fold] = {}
        results: dict[Variable, Map] = {}
        with builder.nested() as body:
            for step in self.cluster.steps:
                builder.where = step.where
                if isinstance(step, Reduce):
                    folds[step.out] = Fold(builder.register(step.out.dtype), step.op, self._load(Read(step.source)))
                else:
                    self.values[Read(step.out)], results[step.out] = self._compute(step), step
            # What a loop reads before writing it carries over to its next iteration.
            stored = [variable for variable in results if variable in self.escaping or variable in self.loaded]
            for variable in stored:
                builder.where = results[variable].where
                builder.emit(Store(self._buffer(variable), self.index, self.values[Read(variable)]))
        sized = next((b for v, b in self.buffers.items() if v.layout.extent_key == layout.extent_key), None)
        if sized is None and not layout.replicated:
            # Nothing of this extent is in memory, but the loop needs its length.
            stored = list(results)[:1]
            sized = self._buffer(stored[0])
            body.append(Store(sized, self.index, self.values[Read(stored[0])], where=builder.where))
        count = builder.size(sized) if sized else Const(layout.size, INT32)
        builder.emit(Spread(self.index, count, body, tuple(folds.values())))
        for variable, fold in folds.items():
            builder.emit(Store(self._buffer(variable), Const(0, INT32), fold.out))
        kernel = Kernel(name or self._name(), tuple(self.buffers.values()), builder.block)
        compute = Compute(kernel, tuple(self.buffers), None if layout.replicated else layout.tiles)
        return [*(Declare(v) for v in (*stored, *folds) if v not in self.loaded), compute]

    def _name(self) -> str:
        names = [f"reduce {step.op}" if isinstance(step, Reduce) else step.op for step in self.cluster.steps]
        distinct = [name for name in dict.fromkeys(names) if name != "cast"] or ["assign"]
        return "+".join(distinct if len(distinct) <= 3 else [*distinct[:2], "...", distinct[-1]])

    def _compute(self, step: Map) -> Atom:
        operands: list[Operand] = [self._load(o) if isinstance(o, Read) else o for o in step.operands]
        if step.op in ("cast", "bitcast"):
            return getattr(self.arithmetic, step.op)(operands[0], step.out.dtype)  # type: ignore[no-any-return]
        return self.arithmetic(step.op, *operands)

    def _load(self, read: Read) -> Atom:
        if read not in self.values:
            index: Atom = Const(0, INT32) if read.period == 1 else self.index
            if read.repeat > 1:
                index = self.builder.op("row_of", index, Const(read.repeat, INT32))
            if read.period > 1:
                index = self.builder.op("column_of", index, Const(read.period, INT32))
            self.values[read] = self.builder.load(self._buffer(read.variable), index)
            self.loaded.add(read.variable)
        return self.values[read]

    def _buffer(self, variable: Variable) -> Buffer:
        if variable not in self.buffers:
            number, layout = len(self.buffers), variable.layout
            same = (b.id for v, b in self.buffers.items() if v.layout.extent_key == layout.extent_key)
            self.buffers[variable] = (
                Buffer(number, variable.dtype, "replicated", layout.size)
                if layout.replicated
                else Buffer(number, variable.dtype, "tile", extent=next(same, number))
            )
        return self.buffers[variable]
