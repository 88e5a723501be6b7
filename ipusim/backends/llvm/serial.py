"""Rewrites the parallel forms of the IR as plain loops for one host thread, and adds the polls for cancellation."""

from dataclasses import replace

from ipusim.ir import code
from ipusim.ir.arithmetic import Arithmetic, identity
from ipusim.ir.builder import Builder
from ipusim.ir.code import REDUCTION_LANES, Atom, Block, Buffer, Const, For, Load, Op, Reg, Store, walk
from ipusim.ir.types import INT32, INT64

# A loop of this many passes ends too soon to need a poll.
_SHORT_LOOP = 1 << 16
# Arguments are numbered from zero, and new local arrays must not take their numbers.
_ARGUMENT_IDS = 1024


def serialize(body: Block, workers: int) -> Block:
    """A body with the same results that has no `Workers`, `Spread` or shared loop."""
    return _Serializer(body, workers).rewrite(body)


def _int(value: int) -> Const:
    return Const(value, INT32)


def _lane_loop(lane: Reg, count: Atom, body: Block) -> For:
    return For(lane, _int(0), count, 1, body, "lanes")


class _Serializer(Builder):
    """The builder of a serial body."""

    def __init__(self, body: Block, workers: int) -> None:
        super().__init__(code.first_free_id(body) + _ARGUMENT_IDS)
        self.workers = workers
        self.arithmetic = Arithmetic(self)
        # The number of the worker in the current section, or None if one thread does the section's loop whole.
        self.worker: Reg | None = None
        self.sizes = {statement.out for statement in walk(body) if isinstance(statement, code.Size)}

    def rewrite(self, body: Block) -> Block:
        with self.nested() as out:
            for statement in body:
                if isinstance(statement, code.Spread):
                    self._spread(statement)
                elif isinstance(statement, code.Workers):
                    out += self._in_turn(statement)
                elif isinstance(statement, For):
                    out.append(self._plain_loop(statement))
                elif isinstance(statement, code.Loop):
                    out.append(code.Loop([code.Poll(), *self.rewrite(statement.body)]))
                else:
                    out.append(code.rebuilt(statement, self.rewrite))
        return out

    def _in_turn(self, section: code.Workers) -> Block:
        """A section in which the workers run one after another."""
        if _is_one_shared_loop(section):
            self.worker = None
            return self.rewrite(section.body)
        self.worker = section.out
        return [For(section.out, _int(0), _int(self.workers), 1, self.rewrite(section.body))]

    def _plain_loop(self, loop: For) -> For:
        poll: Block = [code.Poll()] if self._needs_poll(loop) else []
        plain = replace(loop, body=poll + self.rewrite(loop.body), role="plain")
        if loop.role == "share" and self.worker:
            return self._share(plain, self.worker)
        return plain

    def _needs_poll(self, loop: For) -> bool:
        """Whether a loop could run for long. One that cannot gets no poll, which would stop its vectorisation."""
        if any(isinstance(statement, For | code.Loop | code.MatrixMultiply) for statement in walk(loop.body)):
            return True
        if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
            return abs(loop.stop.value - loop.start.value) > _SHORT_LOOP
        return not _walks_an_array(loop) and loop.stop not in self.sizes

    def _share(self, loop: For, worker: Reg) -> For:
        """One worker's part of a loop. Of 20 passes, 6 workers get 4 each: 0 to 3, 4 to 7, and so on, the last none."""
        do = self.arithmetic
        step = loop.step
        # In 64 bits, none of this can overflow.
        start = do.cast(loop.start, INT64)
        stop = do.cast(loop.stop, INT64)
        distance = do("subtract", stop, start) if step > 0 else do("subtract", start, stop)
        rounded_distance = do("maximum", do("add", distance, abs(step) - 1), 0)
        passes = self.op("row_of", rounded_distance, Const(abs(step), INT64))
        rounded_passes = do("add", passes, self.workers - 1)
        passes_each = self.op("row_of", rounded_passes, Const(self.workers, INT64))

        def start_of(number: Atom) -> Atom:
            passes_before = do("multiply", passes_each, do.cast(number, INT64))
            position = do("add", start, do("multiply", passes_before, step))
            within_loop = do("minimum" if step > 0 else "maximum", position, stop)
            return do.cast(within_loop, loop.out.dtype)

        return replace(loop, start=start_of(worker), stop=start_of(do("add", worker, 1)))

    def _spread(self, spread: code.Spread) -> None:
        """Emit a fused loop. Each fold gets an array with a running total for every lane of every worker.

        With 24 lanes in all, 50 iterations are two whole rounds, at 0 and 24, and then 2 lanes of a round at 48.
        """
        if not spread.folds:
            self.emit(For(spread.out, _int(0), spread.count, 1, spread.body))
            return
        width = REDUCTION_LANES * self.workers
        totals = [(Buffer(next(self.ids), fold.out.dtype, "local", width), fold) for fold in spread.folds]
        lane = self.register(INT32)
        base = self.register(INT32)
        self.block += [code.Clear(buffer) for buffer, _ in totals]
        starts: Block = [Store(buffer, lane, identity(fold.op, buffer.dtype)) for buffer, fold in totals]
        self.block.append(For(lane, _int(0), _int(width), 1, starts))

        def one_lane(first: Atom) -> Block:
            with self.nested() as body:
                body.append(Op(spread.out, "offset", (first, lane)))
                body += spread.body
                for buffer, fold in totals:
                    total = self.arithmetic(fold.op, self.load(buffer, lane), fold.value)
                    self.emit(Store(buffer, lane, total))
            return body

        rest = self.op("column_of", spread.count, _int(width))
        whole = self.op("sub", spread.count, rest)
        whole_round = _lane_loop(lane, _int(width), one_lane(base))
        self.emit(For(base, _int(0), whole, width, [whole_round]))
        self.emit(_lane_loop(lane, rest, one_lane(whole)))
        for buffer, fold in totals:
            self._finish(buffer, fold)

    def _finish(self, lanes: Buffer, fold: code.Fold) -> None:
        """Emit the end of a fold: each worker's lanes in order, and then the workers in order."""
        total = self.register(lanes.dtype, mutable=True)
        first_lane = self.register(INT32)
        with self.nested() as body:
            values = [self.load(lanes, self.op("offset", first_lane, _int(lane))) for lane in range(REDUCTION_LANES)]
            own: Atom = values[0]
            for value in values[1:]:
                own = self.arithmetic(fold.op, own, value)
            is_first_worker = self.op("eq", first_lane, _int(0))
            combined = self.arithmetic(fold.op, self.op("copy", total), own)
            self.assign(total, self.op("select", is_first_worker, own, combined))
        self.emit(For(first_lane, _int(0), _int(lanes.size), REDUCTION_LANES, body, "lanes"))
        self.emit(Op(fold.out, "copy", (total,)))


def _walks_an_array(loop: For) -> bool:
    """Whether each pass touches an element that moves with the loop's index, so that a tile's memory bounds it."""
    moving = {loop.out}
    for statement in loop.body:
        if isinstance(statement, Op) and statement.op in ("add", "sub", "offset", "cast"):
            if moving.intersection(statement.args):
                moving.add(statement.out)
        elif isinstance(statement, Load | Store | code.Check) and statement.index in moving:
            return True
    return False


def _is_one_shared_loop(section: code.Workers) -> bool:
    """Whether running the workers one after another is the same as running their shared loop whole."""
    if not section.body:
        return False
    *before, loop = section.body
    if not isinstance(loop, For) or loop.role != "share":
        return False
    if any(section.out in code.inputs_of(statement) for statement in walk(section.body)):
        return False
    if any(isinstance(statement, For) and statement.role == "share" for statement in walk(loop.body)):
        return False
    written = code.buffers_written(section.body)
    return all(_is_same_for_all(statement, written) for statement in before)


def _is_same_for_all(statement: code.Statement, written: set[Buffer]) -> bool:
    """Whether every worker gets the same from a statement, even after earlier ones have run."""
    if isinstance(statement, Op):
        return not statement.out.mutable
    if isinstance(statement, Load):
        return statement.buffer not in written
    return isinstance(statement, code.Size | code.Check)
