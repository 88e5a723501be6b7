"""The checking mode: the reference backend, with a shadow beside each element that says how it got its value."""

from typing import NamedTuple

import numpy as np

from ipusim.backends.interface import Action, Launch
from ipusim.backends.interpreter import Index, Interpreter
from ipusim.backends.primitives import Value
from ipusim.backends.reference import ReferenceBackend
from ipusim.errors import CodeletError
from ipusim.ir import code
from ipusim.ir.code import Block, Buffer, Location, Reg
from ipusim.ir.layout import expand_ranges
from ipusim.ir.program import Copy, Variable
from ipusim.machine import Machine

_NEVER_WRITTEN = "Nothing has been stored there. Write it first, or start from zeros(...)."
_FIRST_NAN = "writes the first NaN to"
# These pass a value on as it is, so they cannot be where a NaN began.
_MOVES = ("copy", "select", "hi", "lo")

# An element as a kernel sees it: the id of its buffer, and its index on the tile.
_Element = tuple[int, int]


class _Mirror(NamedTuple):
    """A halo element: it stands for a position of `source` as that was at `time`."""

    source: "_Shadow"
    position: int
    time: int

    @property
    def is_stale(self) -> bool:
        return bool(self.source.changed_at[self.position] > self.time)


class _Shadow:
    """The history of each element of a variable, by storage position.

    It belongs to the variable and not to memory, which variables take turns in.
    """

    def __init__(self, variable: Variable) -> None:
        self.variable = variable
        size = variable.layout.size
        self.written = np.zeros(size, bool)
        self.changed_at = np.zeros(size, np.int64)
        self.changed_by = np.full(size, None, object)
        self.mirrors: dict[int, _Mirror] = {}

    def take(self, position: int, source: "_Shadow", source_position: int) -> None:
        """Note a copy. It is as unwritten or stale as its source, but a copy of a fresh halo is a value of its own."""
        self.written[position] = source.written[source_position]
        mirror = source.mirrors.get(source_position)
        self.mirrors.pop(position, None)
        if mirror and mirror.is_stale:
            self.mirrors[position] = mirror

    def note_change(self, positions: int | list[int] | slice, time: int, cause: str) -> None:
        """Note new values, which make the halo elements that mirror them stale."""
        self.changed_at[positions] = time
        self.changed_by[positions] = cause

    def describe(self, position: int) -> str:
        """An element in the user's terms."""
        variable = self.variable
        element = variable.layout.elements()[position]
        indices = np.unravel_index(element, variable.shape or (1,))
        return f"element [{', '.join(map(str, indices))}] of tensor '{variable.name}', made at {variable.where}"


class _Access(NamedTuple):
    """The first read or write of an element in a section of workers."""

    worker: int | None
    where: Location


class _Birth(NamedTuple):
    """A NaN that a kernel computed, and how. The NaN is held so that no other value can take its id."""

    nan: Value
    cause: str


class CheckingBackend(ReferenceBackend):
    """The backend of the checking mode, which runs all tiles as one group. `time` counts launches, copies and loads."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.time = 0
        self._shadows: dict[Variable, _Shadow] = {}

    def shadow(self, variable: Variable) -> _Shadow:
        """A variable's shadow, which starts as unwritten."""
        if variable not in self._shadows:
            self._shadows[variable] = _Shadow(variable)
        return self._shadows[variable]

    def interpreter(self, launch: Launch) -> Interpreter:
        return _CheckingInterpreter(self, launch)

    def declare(self, variable: Variable, data: np.ndarray, loaded: bool = False) -> list[Action]:
        shadow = self.shadow(variable)

        def run() -> None:
            shadow.written[:] = loaded
            shadow.mirrors.clear()
            if loaded:
                self.time += 1
                shadow.note_change(slice(None), self.time, "the host")

        return [run]

    def copy(self, source: np.ndarray, target: np.ndarray, blocks: np.ndarray, origin: Copy) -> Action:
        move = super().copy(source, target, blocks, origin)
        old = self.shadow(origin.source)
        new = self.shadow(origin.target)
        source_starts, target_starts, lengths = blocks.T
        read = expand_ranges(source_starts, lengths).tolist()
        written = expand_ranges(target_starts, lengths).tolist()

        def run() -> None:
            move()
            self.time += 1
            new.note_change(written, self.time, "an exchange")
            for position, source_position in zip(written, read, strict=True):
                new.take(position, old, source_position)
                if origin.halo:
                    new.mirrors.setdefault(position, _Mirror(old, source_position, self.time))

        return run

    def check_output(self, name: str, variable: Variable) -> None:
        shadow = self.shadow(variable)
        if variable.space != "tile" or shadow.written.all():
            return
        layout = variable.layout
        position = int(shadow.written.argmin())
        tile = 0 if layout.replicated else int(layout.tile_at(np.array(position)))
        index = position - layout.span(range(tile, tile + 1)).start
        raise CodeletError(
            f"{variable.where}: output '{name}' has unwritten memory on tile {tile} at index {index} "
            f"({shadow.describe(position)}). {_NEVER_WRITTEN}"
        )


class _CheckingInterpreter(Interpreter):
    """An interpreter that raises at a race, a read of unwritten, stale or overwritten data, and the first NaN.

    A NaN is followed by its identity as a Python object, from the operation that made it to the store.
    """

    backend: CheckingBackend

    def __init__(self, backend: CheckingBackend, launch: Launch) -> None:
        super().__init__(backend, launch)
        self._shadows = [backend.shadow(operand.variable) for operand in launch.operands]
        self._plain_copies = _plain_copies(launch.kernel.body)
        # The stores of all tiles so far, as (shadow, position, source line).
        self._changes: list[tuple[_Shadow, int, Location]] = []

    def run(self, body: Block, row: int) -> None:
        self._starts = [int(operand.parts[row, 0]) for operand in self.launch.operands]
        self._stores: dict[_Element, Location] = {}
        # The shadow and the position from which each plain copy was loaded.
        self._copied_from: dict[Reg, tuple[_Shadow, int]] = {}
        self._births: dict[int, _Birth] = {}
        # An array keeps no identities, so the computed NaNs in local arrays are kept here too.
        self._local_nans: dict[_Element, Value] = {}
        self._start_section()
        super().run(body, row)
        if row == len(self.launch.tiles) - 1:
            self._finish_launch()

    def read(self, buffer: Buffer, index: Index, statement: code.Statement) -> Value:
        for element in _elements(index):
            self._check_race(buffer, element, statement, writing=False)
            if buffer.kind != "local":
                self._check_read(buffer, element, statement)
        if not isinstance(index, slice) and (buffer.id, index) in self._local_nans:
            return self._local_nans[buffer.id, index]
        return super().read(buffer, index, statement)

    def write(self, buffer: Buffer, index: Index, value: Value, statement: code.Statement) -> None:
        for element in _elements(index):
            self._check_race(buffer, element, statement, writing=True)
            if buffer.kind == "local":
                self._local_nans.pop((buffer.id, element), None)
            else:
                self._note_write(buffer, element, statement)
        if not isinstance(index, slice) and (cause := self._cause_of(value)):
            if buffer.kind != "local":
                raise self._failure(statement, buffer, int(index), _FIRST_NAN, f"It came from {cause}.")
            self._local_nans[buffer.id, int(index)] = value
        super().write(buffer, index, value, statement)

    def run_Op(self, op: code.Op) -> None:
        # Taken first, since the result may replace one of them.
        args = [self.get(arg) for arg in op.args] if op.out.dtype.is_float else []
        super().run_Op(op)
        result = self.registers[op.out.id]
        is_nan = isinstance(result, np.floating) and result != result
        if not is_nan or op.op in _MOVES:
            return
        nans = tuple(arg for arg in args if arg != arg)
        made_here = f"{op.op}({', '.join(map(str, args))}) at {op.where}"
        cause = self._cause_of(nans) if nans else made_here
        if cause:
            self._births[id(result)] = _Birth(result, cause)

    def run_MatrixMultiply(self, product: code.MatrixMultiply) -> None:
        at_c, at_a, at_b, m, n, k = (int(self.get(arg)) for arg in product.args)
        c = self.arrays[product.c.id][at_c : at_c + m * n]
        a = self.arrays[product.a.id][at_a : at_a + m * k]
        b = self.arrays[product.b.id][at_b : at_b + k * n]
        inputs = [a, b, c] if product.accumulate else [a, b]
        given_nans = any(np.isnan(matrix).any() for matrix in inputs)
        super().run_MatrixMultiply(product)
        nans = np.flatnonzero(np.isnan(c))
        if len(nans) and not given_nans:
            advice = "It came from infinities in matrix_multiply."
            raise self._failure(product, product.c, at_c + int(nans[0]), _FIRST_NAN, advice)

    def run_Clear(self, clear: code.Clear) -> None:
        super().run_Clear(clear)
        self._local_nans = {key: value for key, value in self._local_nans.items() if key[0] != clear.buffer.id}
        # An array that is made within a section is each worker's own.
        if self.worker is not None:
            self._private.add(clear.buffer)

    def run_Workers(self, section: code.Workers) -> None:
        self._start_section()
        super().run_Workers(section)

    def _start_section(self) -> None:
        self._readers: dict[_Element, _Access] = {}
        self._writers: dict[_Element, _Access] = {}
        self._private: set[Buffer] = set()

    def _finish_launch(self) -> None:
        # Tiles run at the same time, so none finds a halo stale because of what another does in this launch.
        self.backend.time += 1
        for shadow, position, where in self._changes:
            shadow.note_change(position, self.backend.time, str(where))
        self._changes = []

    def _check_race(self, buffer: Buffer, index: int, statement: code.Statement, writing: bool) -> None:
        if self.worker is None or buffer in self._private:
            return
        element = (buffer.id, index)
        writer = self._writers.get(element)
        if writer and writer.worker != self.worker:
            raise self._race(statement, buffer, index, writing, writer, "writes")
        reader = self._readers.get(element) if writing else None
        if reader and reader.worker != self.worker:
            raise self._race(statement, buffer, index, writing, reader, "reads")
        # Workers run in turn, so the first to touch an element is the only one that a later worker needs to know.
        accesses = self._writers if writing else self._readers
        accesses.setdefault(element, _Access(self.worker, statement.where))

    def _check_read(self, buffer: Buffer, index: int, statement: code.Statement) -> None:
        shadow = self._shadows[buffer.id]
        position = self._starts[buffer.id] + index
        may_be_unwritten = False
        may_be_stale = False
        if isinstance(statement, code.Load):
            if statement.input and (buffer.id, index) in self._stores:
                raise self._overwritten_input(statement, index)
            targets = self._plain_copies.get(statement.out)
            if targets:
                # The copy inherits the fault, which is reported if something uses it.
                self._copied_from[statement.out] = shadow, position
                may_be_stale = True
                # A function's arguments are copied in and out whether or not it reads them.
                to_parameters = all(self._shadows[target.id].variable.parameter for target in targets)
                may_be_unwritten = shadow.variable.parameter or to_parameters
        if not (shadow.written[position] or may_be_unwritten):
            raise self._failure(statement, buffer, index, "reads unwritten memory at", _NEVER_WRITTEN)
        mirror = shadow.mirrors.get(position)
        if mirror and mirror.is_stale and not may_be_stale:
            advice = (
                f"It mirrors {mirror.source.describe(mirror.position)}, which has been changed since the exchange, by "
                f"{mirror.source.changed_by[mirror.position]}. Exchange the halo again first."
            )
            raise self._failure(statement, buffer, index, "reads a stale halo at", advice)

    def _note_write(self, buffer: Buffer, index: int, statement: code.Statement) -> None:
        shadow = self._shadows[buffer.id]
        position = self._starts[buffer.id] + index
        self._stores[buffer.id, index] = statement.where
        self._changes.append((shadow, position, statement.where))
        value = statement.value if isinstance(statement, code.Store) else None
        if isinstance(value, Reg) and value in self._copied_from:
            shadow.take(position, *self._copied_from[value])
        else:
            shadow.written[position] = True
            shadow.mirrors.pop(position, None)

    def _cause_of(self, value: Value) -> str | None:
        """Where a NaN was computed. None for a number, and for a NaN that the user supplied."""
        words = value if isinstance(value, tuple) else (value,)
        for word in words:
            if id(word) in self._births:
                return self._births[id(word)].cause
        return None

    def _race(
        self, statement: code.Statement, buffer: Buffer, index: int, writing: bool, other: _Access, verb: str
    ) -> CodeletError:
        deed = f"has a race: worker {self.worker} {'writes' if writing else 'reads'}"
        advice = (
            f"Worker {other.worker} {verb} it at {other.where}, with no barrier between. Give each worker its "
            "own elements, or use two `for w in workers():` blocks of a supervisor."
        )
        return self._failure(statement, buffer, index, deed, advice)

    def _overwritten_input(self, load: code.Load, index: int) -> CodeletError:
        advice = (
            f"It was written at {self._stores[load.buffer.id, index]}, through another argument that is the same "
            "tensor. Pass a .copy() as the input."
        )
        return self._failure(load, load.buffer, index, f"has overwritten its input '{load.input}' at", advice)

    def _failure(self, statement: code.Statement, buffer: Buffer, index: int, deed: str, advice: str) -> CodeletError:
        what = "a local array"
        if buffer.kind != "local":
            what = self._shadows[buffer.id].describe(self._starts[buffer.id] + index)
        place = f"{statement.where}: codelet '{self.launch.kernel.name}' on tile {self.tile}"
        return CodeletError(f"{place} {deed} index {index} ({what}). {advice}")


def _elements(index: Index) -> range:
    return range(index.start, index.stop) if isinstance(index, slice) else range(index, index + 1)


def _plain_copies(body: Block) -> dict[Reg, list[Buffer]]:
    """The values that a fused kernel only stores, each with the buffers that it goes to."""
    spread = next((statement for statement in body if isinstance(statement, code.Spread)), None)
    if spread is None:
        return {}
    stores = []
    used: set[Reg] = set()
    for statement in code.walk([spread]):
        if isinstance(statement, code.Store):
            stores.append(statement)
        else:
            used.update(code.inputs_of(statement))
    targets: dict[Reg, list[Buffer]] = {}
    for store in stores:
        if isinstance(store.value, Reg) and store.value not in used:
            targets.setdefault(store.value, []).append(store.buffer)
    return targets
