"""Keeps track of the tensors that are untyped floats, as `ir/untyped.py` defines them.

Such a tensor is traced as a float32, since nobody knows yet what it will meet. If that turns out to be a wider type,
it gets a twin: the steps that made it are repeated in that precision, right after the originals, where their operands
still have the same values. The compiler drops the original arithmetic if nothing reads it, but no exchange.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ipusim.ir.arithmetic import Number, Operand, constant
from ipusim.ir.code import Const, Reg
from ipusim.ir.program import Copy, Declare, Exchange, Graph, Map, Read, Step, Variable
from ipusim.ir.types import FLOAT32, DType
from ipusim.ir.untyped import rounds_in_float32, working_precision

_MapOperand = Read | Const | Number


class _Place(NamedTuple):
    """A step, and the list that it stands in."""

    steps: list[Step]
    step: Step

    def follow_with(self, added: list[Step]) -> None:
        for step in added:
            step.stage = self.step.stage
            step.where = self.step.where
        after = self.steps.index(self.step) + 1
        self.steps[after:after] = added


@dataclass
class _History:
    """How an untyped variable got its values.

    Its `origin` is a `Map` or an `Exchange`, or Python's floats in storage order. Unless it is `rounded`, its float32
    values are exact. Once it has `rewrites` it is an ordinary float32, and its twins only follow it.
    """

    origin: _Place | np.ndarray
    rounded: bool
    rewrites: list[_Place] = field(default_factory=list)
    twins: dict[DType, Variable] = field(default_factory=dict)


class UntypedTensors:
    """The untyped variables of one `with program:` block. The `note_` methods get a list that ends with a new step."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._histories: dict[Variable, _History] = {}

    def __contains__(self, variable: Variable) -> bool:
        history = self._histories.get(variable)
        return history is not None and not history.rewrites

    def is_rounded(self, variable: Variable) -> bool:
        """Whether a variable is untyped, and more precision would change it."""
        return variable in self and self._histories[variable].rounded

    def originals(self, variables: set[Variable]) -> set[Variable]:
        """The variables that have a twin among these."""
        histories = self._histories.items()
        return {variable for variable, history in histories if variables.intersection(history.twins.values())}

    def note_map(self, steps: list[Step]) -> None:
        """Note an elementwise step. Its result is untyped if it is a float, and none of its operands a typed one."""
        step = steps[-1]
        assert isinstance(step, Map)
        numbers = step.operands[1:] if step.op == "where" else step.operands
        if step.out.dtype is not FLOAT32 or any(map(self._is_typed_float, numbers)):
            return
        inherits = any(isinstance(number, Read) and self.is_rounded(number.variable) for number in numbers)
        rounded = inherits or rounds_in_float32(step.op, [_stand_in(number) for number in numbers])
        self._histories[step.out] = _History(_Place(steps, step), rounded)

    def note_copy(self, steps: list[Step]) -> None:
        """Note an exchange that fills a new variable from one other, and so keeps it untyped."""
        step = steps[-1]
        assert isinstance(step, Exchange)
        (copy,) = step.copies
        if copy.source in self:
            self._histories[copy.target] = _History(_Place(steps, step), self.is_rounded(copy.source))

    def note_writes(self, steps: list[Step]) -> None:
        """Note any step. In a loop, a twin that was read before this write is read again after it."""
        if not self._histories:
            return
        place = _Place(steps, steps[-1])
        for variable in set(place.step.writes()) & self._histories.keys():
            history = self._histories[variable]
            history.rewrites.append(place)
            for twin in history.twins.values():
                place.follow_with([_cast(variable, twin)])

    def settle_constant(self, variable: Variable, precision: DType) -> None:
        """Give a float64 constant, made from a list of Python's floats, the type that it needs to meet `precision`."""
        exact = self._graph.initial[variable]
        assert isinstance(exact, np.ndarray)
        rounded = not np.array_equal(FLOAT32.encode(exact), exact, equal_nan=True)
        variable.dtype = precision if rounded else FLOAT32
        self._graph.initial[variable] = variable.dtype.encode(exact)
        if variable.dtype is FLOAT32:
            self._histories[variable] = _History(exact, rounded)

    def twin(self, variable: Variable, dtype: DType) -> Variable:
        """A variable of a wide type with the values of a rounded one, unrounded."""
        # Not by recursion, since a chain of operations can be longer than Python's stack.
        waiting = [(variable, dtype)]
        while waiting:
            missing = self._missing_twins(*waiting[-1])
            if missing:
                waiting += missing
            else:
                self._make_twin(*waiting.pop())
        return self._histories[variable].twins[dtype]

    def _is_typed_float(self, operand: _MapOperand) -> bool:
        if isinstance(operand, Read):
            return operand.variable.dtype.is_float and operand.variable not in self
        return isinstance(operand, Const) and operand.dtype.is_float

    def _needs_twin(self, variable: Variable) -> bool:
        """Whether a variable was rounded when it was made, whatever has been written to it since."""
        return variable in self._histories and self._histories[variable].rounded

    def _missing_twins(self, variable: Variable, dtype: DType) -> list[tuple[Variable, DType]]:
        """The twins that this one is computed from, and that do not exist yet."""
        origin = self._histories[variable].origin
        if not isinstance(origin, _Place):
            return []
        step = origin.step
        precision = working_precision(step.op, dtype) if isinstance(step, Map) else dtype
        sources = [source for source in step.reads() if self._needs_twin(source)]
        return [(source, precision) for source in sources if precision not in self._histories[source].twins]

    def _make_twin(self, variable: Variable, dtype: DType) -> None:
        history = self._histories[variable]
        if dtype in history.twins:
            return
        twin = self._like(variable, dtype)
        history.twins[dtype] = twin
        origin = history.origin
        if isinstance(origin, np.ndarray):
            twin.pinned = True
            self._graph.initial[twin] = dtype.encode(origin)
        elif isinstance(origin.step, Map):
            origin.follow_with(self._repeated_map(origin.step, twin))
        else:
            assert isinstance(origin.step, Exchange)
            (copy,) = origin.step.copies
            source = self._histories[copy.source].twins[dtype]
            origin.follow_with([Declare(twin), Exchange((Copy(source, twin, copy.blocks),))])
        for place in history.rewrites:
            place.follow_with([_cast(variable, twin)])

    def _repeated_map(self, step: Map, twin: Variable) -> list[Step]:
        """The steps that compute a twin."""
        precision = working_precision(step.op, twin.dtype)
        steps: list[Step] = []

        def widened(operand: _MapOperand) -> _MapOperand:
            if isinstance(operand, Const):
                return constant(operand.value, precision)
            if not isinstance(operand, Read):
                # A plain exponent lets `x ** 2` be a product.
                return operand if step.op == "power" else constant(operand, precision)
            if self._needs_twin(operand.variable):
                wide = self._histories[operand.variable].twins[precision]
            else:
                wide = self._like(operand.variable, precision)
                steps.append(_cast(operand.variable, wide))
            return Read(wide, operand.repeat, operand.period)

        conditions = 1 if step.op == "where" else 0
        operands = (*step.operands[:conditions], *map(widened, step.operands[conditions:]))
        result = twin if precision is twin.dtype else self._like(twin, precision)
        steps.append(Map(result, step.op, operands))
        if result is not twin:
            steps.append(_cast(result, twin))
        return steps

    def _like(self, variable: Variable, dtype: DType) -> Variable:
        """A new variable with another's name, layout and line."""
        variables = self._graph.variables
        variables.append(
            Variable(len(variables), variable.name, dtype, variable.layout, variable.shape, variable.where)
        )
        return variables[-1]


def _cast(source: Variable, target: Variable) -> Map:
    return Map(target, "cast", (Read(source),))


def _stand_in(operand: _MapOperand) -> Operand:
    """An operand as the arithmetic sees it, where a tensor is a register."""
    return Reg(0, operand.variable.dtype) if isinstance(operand, Read) else operand
