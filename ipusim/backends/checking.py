"""The checking mode: the reference backend, with a shadow beside each element that says how it got its value."""

from typing import Any, NamedTuple

import numpy as np

from ipusim.backends.interface import Action, Launch
from ipusim.backends.interpreter import Interpreter
from ipusim.backends.reference import ReferenceBackend
from ipusim.errors import CodeletError
from ipusim.ir import code
from ipusim.ir.code import Block, Buffer, Location, Reg
from ipusim.ir.layout import expand_ranges
from ipusim.ir.program import Copy, Variable

_NEVER_WRITTEN = "Nothing has been stored there. Write it first, or start from zeros(...)."


class _Mirror(NamedTuple):
    """A halo element: it stands for a position of `source` as that was at `time`."""

    source: "_Shadow"
    position: int
    time: int

    @property
    def is_stale(self) -> bool:
        return bool(self.source.changed_at[self.position] > self.time)


class _Shadow:
    """Indexed by storage position. It belongs to a variable and not to memory, which variables take turns in."""

    def __init__(self, variable: Variable) -> None:
        self.variable, size = variable, variable.layout.size
        self.written = np.zeros(size, bool)
        self.changed_at = np.zeros(size, np.int64)
        self.changed_by = np.full(size, None, object)
        self.mirrors: dict[int, _Mirror] = {}

    def take(self, position: int, source: "_Shadow", source_position: int) -> None:
        """A copy is as unwritten or as stale as its source, but a copy of a fresh halo is a value of its own."""
        self.written[position] = source.written[source_position]
        mirror = source.mirrors.get(source_position)
        self.mirrors.pop(position, None)
        if mirror and mirror.is_stale:
            self.mirrors[position] = mirror

    def describe(self, position: int) -> str:
        variable = self.variable
        element = np.unravel_index(variable.layout.elements()[position], variable.shape or (1,))
        return f"element [{', '.join(map(str, element))}] of tensor '{variable.name}', made at {variable.where}"


class _Access(NamedTuple):
    worker: int | None
    where: Location


class CheckingBackend(ReferenceBackend):
    """It runs all tiles as one group. `time` counts launches, copies and loads."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self.time = 0
        self._shadows: dict[Variable, _Shadow] = {}

    def shadow(self, variable: Variable) -> _Shadow:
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
                self._note_change(shadow, slice(None), "the host")

        return [run]

    def copy(self, source: np.ndarray, target: np.ndarray, blocks: np.ndarray, origin: Copy) -> Action:
        move, old, new = super().copy(source, target, blocks, origin), *map(self.shadow, (origin.source, origin.target))
        read, written = (expand_ranges(blocks[:, side], blocks[:, 2]).tolist() for side in (0, 1))

        def run() -> None:
            move()
            self._note_change(new, written, "an exchange")
            for position, source_position in zip(written, read, strict=True):
                new.take(position, old, source_position)
                if origin.halo:
                    new.mirrors.setdefault(position, _Mirror(old, source_position, self.time))

        return run

    def check_output(self, name: str, variable: Variable) -> None:
        shadow, layout = self.shadow(variable), variable.layout
        if variable.space == "tile" and not shadow.written.all():
            position = shadow.written.argmin()
            tile = 0 if layout.replicated else int(layout.tile_at(np.array(position)))
            index = position - layout.span(range(tile, tile + 1)).start
            raise CodeletError(
                f"{variable.where}: output '{name}' has unwritten memory on tile {tile} at index {index} "
                f"({shadow.describe(int(position))}). {_NEVER_WRITTEN}"
            )

    def _note_change(self, shadow: _Shadow, positions: Any, cause: str) -> None:
        self.time += 1
        shadow.changed_at[positions], shadow.changed_by[positions] = self.time, cause


class _CheckingInterpreter(Interpreter):
    """Elements are keyed by (buffer id, index on the tile)."""

    backend: CheckingBackend

    def __init__(self, backend: CheckingBackend, launch: Launch) -> None:
        super().__init__(backend, launch)
        self._shadows = [backend.shadow(operand.variable) for operand in launch.operands]
        self._plain_copies = _plain_copies(launch.kernel.body)
        self._changes: list[tuple[_Shadow, int, Location]] = []

    def run(self, body: Block, row: int) -> None:
        self._starts = [int(operand.parts[row, 0]) for operand in self.launch.operands]
        self._stores: dict[tuple[int, int], Location] = {}
        self._copied_from: dict[Reg, tuple[_Shadow, int]] = {}
        # By the identity of a NaN, which is held so that no other value can take its address.
        self._births: dict[int, tuple[Any, str]] = {}
        self._local_nans: dict[tuple[int, int], Any] = {}
        self._start_section()
        super().run(body, row)
        if row == len(self.launch.tiles) - 1:
            # Tiles run at the same time, so none finds a halo stale because of what another does in this launch.
            self.backend.time += 1
            for shadow, position, where in self._changes:
                shadow.changed_at[position], shadow.changed_by[position] = self.backend.time, str(where)
            self._changes = []

    def read(self, buffer: Buffer, index: Any, statement: code.Statement) -> Any:
        for element in _elements(index):
            self._check_race(buffer, element, statement, writing=False)
            if buffer.kind != "local":
                self._check_read(buffer, element, statement)
        if not isinstance(index, slice) and (buffer.id, index) in self._local_nans:
            return self._local_nans[buffer.id, index]
        return super().read(buffer, index, statement)

    def write(self, buffer: Buffer, index: Any, value: Any, statement: code.Statement) -> None:
        for element in _elements(index):
            self._check_race(buffer, element, statement, writing=True)
            if buffer.kind == "local":
                self._local_nans.pop((buffer.id, element), None)
            else:
                self._note_write(buffer, element, statement)
        if not isinstance(index, slice) and (birth := self._birth_of(value)):
            if buffer.kind != "local":
                raise self._failure(statement, buffer, int(index), "writes the first NaN to", f"It came from {birth}.")
            self._local_nans[buffer.id, int(index)] = value
        super().write(buffer, index, value, statement)

    def run_Op(self, op: code.Op) -> None:
        args = [self.get(arg) for arg in op.args] if op.out.dtype.is_float else []
        super().run_Op(op)
        result = self.registers[op.out.id]
        if isinstance(result, np.floating) and result != result and op.op not in ("copy", "select", "hi", "lo"):
            nans = [arg for arg in args if arg != arg]
            made_here = f"{op.op}({', '.join(map(str, args))}) at {op.where}"
            if birth := (self._birth_of(tuple(nans)) if nans else made_here):
                self._births[id(result)] = result, birth

    def run_MatrixMultiply(self, product: code.MatrixMultiply) -> None:
        at_c, at_a, at_b, m, n, k = (int(self.get(arg)) for arg in product.args)
        c = self.arrays[product.c.id][at_c : at_c + m * n]
        given = [self.arrays[product.a.id][at_a : at_a + m * k], self.arrays[product.b.id][at_b : at_b + k * n]]
        clean = not any(np.isnan(matrix).any() for matrix in given + [c] * product.accumulate)
        super().run_MatrixMultiply(product)
        if clean and len(nans := np.flatnonzero(np.isnan(c))):
            advice = "It came from infinities in matrix_multiply."
            raise self._failure(product, product.c, at_c + int(nans[0]), "writes the first NaN to", advice)

    def run_Clear(self, clear: code.Clear) -> None:
        super().run_Clear(clear)
        self._local_nans = {key: value for key, value in self._local_nans.items() if key[0] != clear.buffer.id}
        if self.worker is not None:
            self._private.add(clear.buffer)

    def run_Workers(self, section: code.Workers) -> None:
        self._start_section()
        super().run_Workers(section)

    def _start_section(self) -> None:
        self._readers: dict[tuple[int, int], _Access] = {}
        self._writers: dict[tuple[int, int], _Access] = {}
        self._private: set[Buffer] = set()

    def _check_race(self, buffer: Buffer, index: int, statement: code.Statement, writing: bool) -> None:
        """Workers run in turn, so the first to touch an element is the only one that a later worker needs to know."""
        if self.worker is None or buffer in self._private:
            return
        for others, verb in ((self._writers, "writes"), (self._readers, "reads"))[: 1 + writing]:
            other = others.get((buffer.id, index))
            if other and other.worker != self.worker:
                raise self._failure(
                    statement,
                    buffer,
                    index,
                    f"has a race: worker {self.worker} {'writes' if writing else 'reads'}",
                    f"Worker {other.worker} {verb} it at {other.where}, with no barrier between. Give each worker its "
                    "own elements, or use two `for w in workers():` blocks of a supervisor.",
                )
        accesses = self._writers if writing else self._readers
        accesses.setdefault((buffer.id, index), _Access(self.worker, statement.where))

    def _check_read(self, buffer: Buffer, index: int, statement: code.Statement) -> None:
        shadow, position = self._shadows[buffer.id], self._starts[buffer.id] + index
        may_be_unwritten = may_be_stale = False
        if isinstance(statement, code.Load):
            if statement.input and (buffer.id, index) in self._stores:
                advice = (
                    f"It was written at {self._stores[buffer.id, index]}, through another argument that is the same "
                    "tensor. Pass a .copy() as the input."
                )
                raise self._failure(
                    statement, buffer, index, f"has overwritten its input '{statement.input}' at", advice
                )
            if targets := self._plain_copies.get(statement.out):
                self._copied_from[statement.out], may_be_stale = (shadow, position), True
                # A function's arguments are copied in and out whether or not it reads them.
                variables = (self._shadows[target.id].variable for target in targets)
                may_be_unwritten = shadow.variable.parameter or all(variable.parameter for variable in variables)
        if not (shadow.written[position] or may_be_unwritten):
            raise self._failure(statement, buffer, index, "reads unwritten memory at", _NEVER_WRITTEN)
        if not may_be_stale and (mirror := shadow.mirrors.get(position)) and mirror.is_stale:
            advice = (
                f"It mirrors {mirror.source.describe(mirror.position)}, which has been changed since the exchange, by "
                f"{mirror.source.changed_by[mirror.position]}. Exchange the halo again first."
            )
            raise self._failure(statement, buffer, index, "reads a stale halo at", advice)

    def _note_write(self, buffer: Buffer, index: int, statement: code.Statement) -> None:
        shadow, position = self._shadows[buffer.id], self._starts[buffer.id] + index
        self._stores[buffer.id, index] = statement.where
        self._changes.append((shadow, position, statement.where))
        if (
            isinstance(statement, code.Store)
            and isinstance(value := statement.value, Reg)
            and value in self._copied_from
        ):
            shadow.take(position, *self._copied_from[value])
        else:
            shadow.written[position] = True
            shadow.mirrors.pop(position, None)

    def _birth_of(self, value: Any) -> str | None:
        """Where a NaN was computed. None for a number, and for a NaN that the user supplied."""
        words = value if isinstance(value, tuple) else (value,)
        return next((self._births[id(word)][1] for word in words if id(word) in self._births), None)

    def _failure(self, statement: code.Statement, buffer: Buffer, index: int, deed: str, advice: str) -> CodeletError:
        what = "a local array"
        if buffer.kind != "local":
            what = self._shadows[buffer.id].describe(self._starts[buffer.id] + index)
        place = f"{statement.where}: codelet '{self.launch.kernel.name}' on tile {self.tile}"
        return CodeletError(f"{place} {deed} index {index} ({what}). {advice}")


def _elements(index: Any) -> range:
    return range(index.start, index.stop) if isinstance(index, slice) else range(index, index + 1)


def _plain_copies(body: Block) -> dict[Reg, list[Buffer]]:
    """The values that a fused kernel only stores, each with the buffers that it goes to."""
    spread = next((statement for statement in body if isinstance(statement, code.Spread)), None)
    statements = list(code.walk([spread] if spread else []))
    used = {register for s in statements if not isinstance(s, code.Store) for register in code.inputs_of(s)}
    targets: dict[Reg, list[Buffer]] = {}
    for store in statements:
        if isinstance(store, code.Store) and isinstance(store.value, Reg) and store.value not in used:
            targets.setdefault(store.value, []).append(store.buffer)
    return targets
