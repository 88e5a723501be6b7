"""Small floating-point formats, as in popfloat. They are stored as unsigned integers and computed with as float32."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ipusim.dsl import DType, Tensor, count_leading_zeros, float16, float32, int32, refuse, uint8, uint16, uint32
from ipusim.dsl.elementwise import given_shape
from ipusim.errors import InputError
from ipusim.ops._arguments import as_floats, as_integers, converted, expect_broadcast, one_of, whole_number
from ipusim.ops.random import Generator

__all__ = ["BFLOAT16", "FLOAT16", "FP8_143", "FP8_152", "Format", "decode", "encode", "quantize", "stochastic_float16"]

_ROUNDINGS = ("nearest", "nearest_away", "toward_zero", "up", "down")
_LARGEST_SHIFT = 512


@dataclass(frozen=True)
class Format:
    """A sign bit, `exponent` bits and `mantissa` bits, with subnormals. The `bias` is by default IEEE's.

    With `infinity`, the highest exponent holds infinity and NaN, as in IEEE 754. Without, it holds numbers, and the
    pattern of negative zero is the only NaN, as in the IPU's FP8.
    """

    exponent: int
    mantissa: int
    bias: int | None = None
    infinity: bool = True

    def __post_init__(self) -> None:
        limits = {"exponent": (1 + self.infinity, 8), "mantissa": (int(self.infinity), 23)}
        if self.bias is not None:
            limits["bias"] = (-_LARGEST_SHIFT, _LARGEST_SHIFT)
        for name, (least, most) in limits.items():
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or not least <= value <= most:
                raise InputError(f"This format's {name} must be a whole number from {least} to {most}, not {value!r}.")
            object.__setattr__(self, name, int(value))
        if self.bias is None:
            object.__setattr__(self, "bias", 2 ** (self.exponent - 1) - 1)

    @property
    def storage(self) -> DType:
        """The type that holds the bits."""
        bits = 1 + self.exponent + self.mantissa
        return next(dtype for dtype in (uint8, uint16, uint32) if bits <= 8 * dtype.itemsize)

    @property
    def _sign(self) -> int:
        return 1 << (self.exponent + self.mantissa)

    @property
    def _largest(self) -> int:
        """The pattern of the largest finite number."""
        return self._sign - 1 - (self.infinity << self.mantissa)

    @property
    def _nan(self) -> int:
        return self._largest + 1 + (1 << self.mantissa - 1) if self.infinity else self._sign


FP8_143 = Format(4, 3, bias=8, infinity=False)
FP8_152 = Format(5, 2, bias=16, infinity=False)
BFLOAT16 = Format(8, 7)
FLOAT16 = Format(5, 10)


def encode(
    x: Any, format: Format, rounding: str | Generator = "nearest", *, scale: Any = 0, saturate: bool = False
) -> Tensor:
    """The bits of x / 2^scale in `format`. `x` is float16 or float32, and `scale` an integer or an integer tensor.

    `rounding` is "nearest" (ties to even), "nearest_away", "toward_zero", "up" or "down". With a `Generator` it is
    stochastic: the chance of each neighbour is such that the mean is x. Overflow gives infinity, or NaN in a format
    that has none, unless it is to `saturate` at the largest number.
    """
    x = as_floats("encode", x)
    if x.dtype.itemsize > 4:
        raise refuse(f"encode rounds float16 or float32, but '{x.name}' is {x.dtype}. Convert it with .astype().")
    bias = _bias("encode", format, scale, x)
    m = format.mantissa
    bits: Any = converted(x, float32).view(uint32)
    negative = (bits >> 31) == 1
    field = ((bits >> 23) & 0xFF).astype(int32)
    significand: Any = (bits & 0x7FFFFF) | (field > 0).astype(uint32) << 23
    # Bring a subnormal's leading bit to where a normal number has it.
    zeros = count_leading_zeros(significand) - 8
    significand = significand << zeros
    exponent = np.maximum(field, 1) - zeros.astype(int32) - 127 + bias
    # A result that is subnormal in the format keeps fewer bits.
    dropped = (23 - m + np.maximum(1 - exponent, 0)).astype(uint32)
    kept = significand >> dropped
    # A carry out of the mantissa raises the exponent, as it should.
    code = (np.clip(exponent - 1, 0, 2**format.exponent).astype(uint32) << m) + kept
    away, inward = _direction(rounding, code, significand, dropped, negative)
    code = np.where(significand == 0, 0, code + away.astype(uint32))
    too_large = (code > format._largest) | (field == 0xFF)
    limit = np.where((inward & (field < 0xFF)) | saturate, np.uint32(format._largest), np.uint32(format._largest + 1))
    code = np.where(too_large, limit, code)
    signed = negative if format.infinity else negative & (code != 0)
    result: Any = np.where(np.isnan(x), format._nan, code | signed.astype(uint32) * format._sign)
    return converted(result, format.storage)


def decode(bits: Any, format: Format, *, scale: Any = 0) -> Tensor:
    """The float32 values that `bits` stand for, times 2^scale."""
    bits = as_integers("decode", "bits", bits)
    bias = _bias("decode", format, scale, bits)
    m = format.mantissa
    code: Any = converted(bits, uint32) & (2 * format._sign - 1)
    size = code & (format._sign - 1)
    field = (size >> m).astype(int32)
    significand = (size & (2**m - 1) | (field > 0).astype(uint32) << m).astype(float32)
    # Two factors reach further than one, and only the second can round.
    power = np.maximum(field, 1) - bias - m
    last = np.clip(power, -126, 127)
    value = significand * _power_of_two(np.clip(power - last, -126, 127)) * _power_of_two(last)
    if format.infinity:
        value = np.where(size > format._largest + 1, np.nan, np.where(size > format._largest, np.inf, value))
    else:
        value = np.where(code == format._nan, np.nan, value)
    result: Any = np.where(code >= format._sign, -value, value)
    return converted(result, float32)


def quantize(
    x: Any, format: Format, rounding: str | Generator = "nearest", *, scale: Any = 0, saturate: bool = False
) -> Tensor:
    """`x` rounded to `format`, as float32."""
    return decode(encode(x, format, rounding, scale=scale, saturate=saturate), format, scale=scale)


def stochastic_float16(x: Any, generator: Generator) -> Tensor:
    """A float16 tensor, rounded as an IPU does with stochastic rounding switched on."""
    return encode(x, FLOAT16, generator).view(float16)


def _direction(rounding: str | Generator, code: Any, significand: Any, dropped: Any, negative: Any) -> tuple[Any, Any]:
    """Whether to take the neighbour further from zero, and whether this rounding never does."""
    # What is dropped, as a 32-bit fraction of the last place that is kept.
    rest: Any = np.where(dropped <= 32, significand << (32 - dropped), significand >> (dropped - 32))
    if isinstance(rounding, Generator):
        return rounding.bits(code.shape, uint32, code.mapping) < rest, False
    one_of("encode", "rounding", rounding, _ROUNDINGS)
    if rounding.startswith("nearest"):
        return np.where(rest == 2**31, (code & 1 == 1) | (rounding != "nearest"), rest > 2**31), False
    if rounding == "up":
        inward = negative
    elif rounding == "down":
        inward = ~negative
    else:
        inward = negative | True
    return ~inward & (significand >> dropped << dropped != significand), inward


def _bias(op: str, format: Format, scale: Any, x: Tensor) -> Any:
    if not isinstance(format, Format):
        raise refuse(f"{op} needs a Format, such as FP8_143 or Format(exponent=6, mantissa=5), not {format!r}.")
    assert format.bias is not None
    if given_shape(scale) or isinstance(scale, Tensor):
        expect_broadcast(op, "a scale", scale, x.shape)
        return format.bias - converted(as_integers(op, "scale, a power of two's exponent", scale), int32)
    return format.bias - whole_number(op, "scale, a power of two's exponent,", scale, -_LARGEST_SHIFT, _LARGEST_SHIFT)


def _power_of_two(exponent: Any) -> Any:
    return ((exponent + 127) << 23).view(float32)
