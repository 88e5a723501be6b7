"""The rules for untyped floats, which both DSLs share.

A float that is computed from Python's numbers and from integers alone, such as `i * 0.1` or `where(c, 0.1, 0.3)`, has
no type of its own. It is a float32, unless it meets a float64 or a twofloat32: then it is computed in that precision
from the start, so that no constant is rounded on the way.
"""

import math
from collections.abc import Iterable, Sequence

from ipusim.ir.arithmetic import Number, Operand, constant
from ipusim.ir.code import Const
from ipusim.ir.types import BOOL, FLOAT32, FLOAT64, TWOFLOAT32, DType, promote

# These give one of their operands, at most with another sign, so they never round.
_SELECTIONS = frozenset("cast where positive negative absolute fabs copysign minimum maximum fmin fmax".split())


def is_wide(dtype: DType | None) -> bool:
    """Whether a type is more precise than float32."""
    return dtype is FLOAT64 or dtype is TWOFLOAT32


def precision_among(types: Iterable[DType]) -> DType:
    """The precision that an untyped float needs beside operands of these types."""
    precision = FLOAT32
    for dtype in types:
        precision = promote(precision, dtype)
    return precision


def working_precision(name: str, wanted: DType) -> DType:
    """The type in which an operator gives an untyped float that is as precise as `wanted`.

    twofloat32 lacks most functions and has no arithmetic on infinity, so anything that rounds is done in float64.
    """
    return FLOAT64 if wanted is TWOFLOAT32 and name not in _SELECTIONS else wanted


def fits_float32(operand: Operand) -> bool:
    """Whether a float32 holds a number, or any value of a register's type, without rounding."""
    if isinstance(operand, Const):
        operand = operand.value
    if isinstance(operand, Number):
        return math.isnan(operand) or constant(operand, FLOAT32).value == operand
    return operand.dtype.itemsize <= 2 or operand.dtype is FLOAT32


def rounds_in_float32(name: str, operands: Sequence[Operand]) -> bool:
    """Whether an operator can lose anything in float32. If not, more precision would only cost cycles."""
    masks = name == "multiply" and any(getattr(operand, "dtype", None) is BOOL for operand in operands)
    return not (masks or name in _SELECTIONS) or not all(map(fits_float32, operands))
