"""The scaling that lets a solver work in float16, whose numbers reach only from 6e-5 to 65,504."""

from collections.abc import Callable
from dataclasses import replace

from ipusim.dsl import float16

from ..operators.base import LinearMap
from ..operators.columns import Vector, cast, choose, each, parts
from ..operators.matrix import Matrix
from ..operators.scaled import ScaledCopy, largest_power
from ..operators.storage import Updates
from ..problems.scaling import equilibration
from .context import Context


class HalfFrame:
    """The solver sees A equilibrated, and a residual whose largest element is between 1 and 2.

    That leaves its solution room to be 30,000 times larger, and its residual to become 16,000 times smaller (Higham,
    Pranesh and Zounon 2019). It always starts from 0, and its solution is added to x in the caller's type.
    """

    def __init__(self, A: LinearMap, context: Context) -> None:
        self._original = A
        self._context = context
        self._copy = ScaledCopy(A, equilibration) if isinstance(A, Matrix) and not A.is_generated else None
        self.matrix = self._copy.matrix if self._copy else A

    def solve(self, solve: Callable[[Vector, Vector, bool], None], x: Vector, b: Vector, from_zero: bool) -> None:
        r = b if from_zero else self._original.residual(x, b)
        scaled = self._copy.right_hand_side(r) if self._copy else r
        power = each(largest_power, scaled)
        size = choose(power > 0, power, 1)
        small_r = cast(scaled * (1 / size), float16)
        small_x = self.matrix.vector_like(x, float16, "float16 solution")
        lanes = zip(self._context.lanes, parts(size), strict=True)
        with self._context.solving([replace(lane, unit=lane.unit / own_size) for lane, own_size in lanes]):
            solve(small_x, small_r, True)
        correction = cast(small_x, size.dtype) * size
        if self._copy:
            correction = self._copy.solution(correction)
        x[...] = correction if from_zero else x + correction

    def updates(self) -> Updates:
        if self._copy:
            yield from self._copy.updates()
