"""Rewrites the parallel forms of the IR as plain loops for one host thread, and adds the polls for cancellation."""

import functools
from dataclasses import replace

from ipusim.ir import code
from ipusim.ir.arithmetic import Arithmetic, identity
from ipusim.ir.builder import Builder
from ipusim.ir.code import REDUCTION_LANES, Atom, Block, Buffer, Const, For, Load, Op, Reg, Store, walk
from ipusim.ir.types import INT32, INT64

_SHORT_LOOP = 1 << 16


def serialize(body: Block, workers: int) -> Block:
    return _Serializer(body, workers).rewrite(body)


def _int(value: int) -> Const:
    return Const(value, INT32)


class _Serializer(Builder):
    def __init__(self, body: Block, workers: int) -> None:
        # Arguments are numbered from zero, and new local arrays must not take their numbers.
        super().__init__(code.first_free_id(body) + 1024)
        self.workers, self.arithmetic = workers, Arithmetic(self)
        self.worker: Reg | None = None
        self.sizes = {statement.out for statement in walk(body) if isinstance(statement, code.Size)}

    def rewrite(self, body: Block) -> Block:
        with self.nested() as out:
            for statement in body:
                if isinstance(statement, code.Spread):
                    self._spread(statement)
                elif isinstance(statement, code.Workers) and _is_one_shared_loop(statement):
                    self.worker = None
                    out += self.rewrite(statement.body)
                elif isinstance(statement, code.Workers):
                    self.worker = statement.out
                    out.append(For(statement.out, _int(0), _int(self.workers), 1, self.rewrite(statement.body)))
                elif isinstance(statement, For):
                    loop = replace(statement, body=self._poll(statement) + self.rewrite(statement.body), role="plain")
                    out.append(self._share(loop, self.worker) if statement.role == "share" and self.worker else loop)
                elif isinstance(statement, code.Loop):
                    out.append(code.Loop([code.Poll(), *self.rewrite(statement.body)]))
                else:
                    out.append(code.rebuilt(statement, self.rewrite))
        return out

    def _poll(self, loop: For) -> Block:
        """An innermost loop that is bounded by a tile's memory gets no poll, which would stop its vectorisation."""
        if any(isinstance(statement, For | code.Loop | code.MatrixMultiply) for statement in walk(loop.body)):
            return [code.Poll()]
        if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
            return [code.Poll()] if abs(loop.stop.value - loop.start.value) > _SHORT_LOOP else []
        walking = {loop.out}
        for statement in loop.body:
            if isinstance(statement, Op) and statement.op in ("add", "sub", "offset", "cast"):
                walking |= {statement.out} if walking.intersection(statement.args) else set()
            elif isinstance(statement, Load | Store | code.Check) and statement.index in walking:
                return []
        return [] if loop.stop in self.sizes else [code.Poll()]

    def _share(self, loop: For, worker: Reg) -> For:
        do, step = self.arithmetic, loop.step
        start, stop = do.cast(loop.start, INT64), do.cast(loop.stop, INT64)
        distance = do("subtract", stop, start) if step > 0 else do("subtract", start, stop)
        count = self.op("row_of", do("maximum", do("add", distance, abs(step) - 1), 0), Const(abs(step), INT64))
        each = self.op("row_of", do("add", count, self.workers - 1), Const(self.workers, INT64))

        def edge(number: Atom) -> Atom:
            position = do("add", start, do("multiply", do("multiply", each, do.cast(number, INT64)), step))
            return do.cast(do("minimum" if step > 0 else "maximum", position, stop), loop.out.dtype)

        return replace(loop, start=edge(worker), stop=edge(do("add", worker, 1)))

    def _spread(self, spread: code.Spread) -> None:
        if not spread.folds:
            self.emit(For(spread.out, _int(0), spread.count, 1, spread.body))
            return
        width = REDUCTION_LANES * self.workers
        lanes = [Buffer(next(self.ids), fold.out.dtype, "local", width) for fold in spread.folds]
        lane, base = self.register(INT32), self.register(INT32)
        starts = [Store(b, lane, identity(fold.op, b.dtype)) for b, fold in zip(lanes, spread.folds, strict=True)]
        self.block += [*map(code.Clear, lanes), For(lane, _int(0), _int(width), 1, list(starts))]

        def one_round(first: Atom) -> Block:
            with self.nested() as body:
                body += [Op(spread.out, "offset", (first, lane)), *spread.body]
                for buffer, fold in zip(lanes, spread.folds, strict=True):
                    self.emit(Store(buffer, lane, self.arithmetic(fold.op, self.load(buffer, lane), fold.value)))
            return body

        rest = self.op("column_of", spread.count, _int(width))
        whole = self.op("sub", spread.count, rest)
        self.emit(For(base, _int(0), whole, width, [For(lane, _int(0), _int(width), 1, one_round(base), "lanes")]))
        self.emit(For(lane, _int(0), rest, 1, one_round(whole), "lanes"))
        for buffer, fold in zip(lanes, spread.folds, strict=True):
            self._finish(buffer, fold)

    def _finish(self, lanes: Buffer, fold: code.Fold) -> None:
        combine = functools.partial(self.arithmetic, fold.op)
        total, worker = self.register(lanes.dtype, mutable=True), self.register(INT32)
        with self.nested() as body:
            values = (self.load(lanes, self.op("offset", worker, _int(lane))) for lane in range(REDUCTION_LANES))
            own = functools.reduce(combine, list[Atom](values))
            self.assign(
                total, self.op("select", self.op("eq", worker, _int(0)), own, combine(self.op("copy", total), own))
            )
        self.emit(For(worker, _int(0), _int(lanes.size), REDUCTION_LANES, body, "lanes"))
        self.emit(Op(fold.out, "copy", (total,)))


def _is_one_shared_loop(section: code.Workers) -> bool:
    """Whether running the workers one after another is the same as running their shared loop whole."""
    if not section.body or not isinstance(loop := section.body[-1], For) or loop.role != "share":
        return False
    written = code.buffers_written(section.body)
    return (
        all(section.out not in code.inputs_of(statement) for statement in walk(section.body))
        and not any(isinstance(statement, For) and statement.role == "share" for statement in walk(loop.body))
        and all(
            isinstance(s, code.Size | code.Check)
            or (isinstance(s, Op) and not s.out.mutable)
            or (isinstance(s, Load) and s.buffer not in written)
            for s in section.body[:-1]
        )
    )
