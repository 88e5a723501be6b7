"""The kernel of a cluster: one loop over a tile's elements, with intermediate results in registers."""

from ipusim.compiler.fusion.clusters import Cluster
from ipusim.ir.arithmetic import Arithmetic, Operand
from ipusim.ir.builder import Builder
from ipusim.ir.code import Atom, Block, Buffer, Const, Fold, Kernel, Spread, Store
from ipusim.ir.program import Compute, Declare, Map, Read, Reduce, Step, Variable
from ipusim.ir.types import INT32

_MOST_OPERATIONS_NAMED = 3


def kernel_steps(cluster: Cluster, escaping: set[Variable], name: str | None) -> list[Step]:
    """The declarations of a cluster's results, and its Compute. Reductions go no further than each tile."""
    return _KernelWriter(cluster, escaping).steps(name or _name_of(cluster))


def _name_of(cluster: Cluster) -> str:
    """A name such as "multiply+reduce add", or "sqrt+less+...+divide" for many operations."""
    operations = [f"reduce {step.op}" if isinstance(step, Reduce) else step.op for step in cluster.steps]
    names = [name for name in dict.fromkeys(operations) if name != "cast"]
    if len(names) > _MOST_OPERATIONS_NAMED:
        names = [*names[:2], "...", names[-1]]
    return "+".join(names) or "assign"


class _KernelWriter:
    def __init__(self, cluster: Cluster, escaping: set[Variable]) -> None:
        self._cluster = cluster
        self._escaping = escaping
        self._builder = Builder()
        self._arithmetic = Arithmetic(self._builder)
        self._index = self._builder.register(INT32)
        self._buffers: dict[Variable, Buffer] = {}
        # The register with the current value of each operand that was loaded or computed.
        self._values: dict[Read, Atom] = {}
        self._last_writers: dict[Variable, Map] = {}
        self._folds: dict[Variable, Fold] = {}
        self._loaded: set[Variable] = set()
        self._stored: list[Variable] = []

    def steps(self, name: str) -> list[Step]:
        builder = self._builder
        with builder.nested() as body:
            self._write_loop_body()
        count = self._element_count(body)
        builder.emit(Spread(self._index, count, body, tuple(self._folds.values())))
        for variable, fold in self._folds.items():
            builder.emit(Store(self._buffer(variable), Const(0, INT32), fold.out))

        kernel = Kernel(name, tuple(self._buffers.values()), builder.block)
        layout = self._cluster.layout
        tiles = None if layout.replicated else layout.tiles
        overwritten = [variable for variable in (*self._stored, *self._folds) if variable not in self._loaded]
        return [*map(Declare, overwritten), Compute(kernel, tuple(self._buffers), tiles)]

    def _write_loop_body(self) -> None:
        builder = self._builder
        for step in self._cluster.steps:
            builder.where = step.where
            if isinstance(step, Reduce):
                total = builder.register(step.out.dtype)
                self._folds[step.out] = Fold(total, step.op, self._load(Read(step.source)))
            else:
                self._values[Read(step.out)] = self._compute(step)
                self._last_writers[step.out] = step
        for variable, writer in self._last_writers.items():
            # A variable that is read before it is written carries its value to the next run of this kernel.
            if variable in self._escaping or variable in self._loaded:
                builder.where = writer.where
                builder.emit(self._store(variable))

    def _element_count(self, body: Block) -> Atom:
        """The loop's length on a tile, which is the size of any buffer of its extent."""
        layout = self._cluster.layout
        buffer = self._buffer_with_extent(layout.extent_key)
        if buffer:
            return self._builder.size(buffer)
        if layout.replicated:
            return Const(layout.size, INT32)
        # Nothing of this extent is in memory, so a result is stored only for the sake of its size.
        store = self._store(next(iter(self._last_writers)))
        store.where = self._builder.where
        body.append(store)
        return self._builder.size(store.buffer)

    def _compute(self, step: Map) -> Atom:
        operands: list[Operand] = [self._load(each) if isinstance(each, Read) else each for each in step.operands]
        if step.op == "cast":
            return self._arithmetic.cast(operands[0], step.out.dtype)
        if step.op == "bitcast":
            assert isinstance(operands[0], Atom)
            return self._arithmetic.bitcast(operands[0], step.out.dtype)
        return self._arithmetic(step.op, *operands)

    def _load(self, read: Read) -> Atom:
        if read not in self._values:
            index = self._index_of(read)
            self._values[read] = self._builder.load(self._buffer(read.variable), index)
            self._loaded.add(read.variable)
        return self._values[read]

    def _index_of(self, read: Read) -> Atom:
        """`i // repeat % period`, which broadcasts.

        Over rows of 3, repeat=3 reads a column as 0 0 0 1 1 1, period=3 a row as 0 1 2 0 1 2, and period=1 a scalar.
        """
        index: Atom = Const(0, INT32) if read.period == 1 else self._index
        if read.repeat > 1:
            index = self._builder.op("row_of", index, Const(read.repeat, INT32))
        if read.period > 1:
            index = self._builder.op("column_of", index, Const(read.period, INT32))
        return index

    def _store(self, variable: Variable) -> Store:
        self._stored.append(variable)
        return Store(self._buffer(variable), self._index, self._values[Read(variable)])

    def _buffer(self, variable: Variable) -> Buffer:
        """The variable's buffer. Its first use makes it the kernel's next argument."""
        if variable not in self._buffers:
            number = len(self._buffers)
            layout = variable.layout
            if layout.replicated:
                buffer = Buffer(number, variable.dtype, "replicated", layout.size)
            else:
                alike = self._buffer_with_extent(layout.extent_key)
                buffer = Buffer(number, variable.dtype, "tile", extent=alike.id if alike else number)
            self._buffers[variable] = buffer
        return self._buffers[variable]

    def _buffer_with_extent(self, extent: str) -> Buffer | None:
        for variable, buffer in self._buffers.items():
            if variable.layout.extent_key == extent:
                return buffer
        return None
