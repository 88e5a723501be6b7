"""Random numbers from the IPU's generator, xoroshiro128aox (Hanlon and Felix), with a stream for each worker.

Worker w of tile t starts from outputs 2n + 1 and 2n + 2 of SplitMix64, where n = t * workers + w. SplitMix64 itself
starts from its first output for the seed. A worker fills its consecutive share of the tile's elements, so values depend
on the seed, the mapping and the draws before, and never on the host.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ipusim.dsl import (
    DType,
    In,
    InOut,
    Mapping,
    Out,
    Tensor,
    bool_,
    codelet,
    counts,
    current_program,
    empty,
    float32,
    float64,
    int32,
    int64,
    linear,
    refuse,
    replicated,
    scalar,
    tensor,
    tile_id,
    uint64,
    worker_id,
    worker_range,
)
from ipusim.ops._arguments import (
    as_floats,
    as_integers,
    as_tensor,
    converted,
    dtype_of,
    expect_shape,
    real_number,
    shape_of,
    whole_number,
    widened,
)
from ipusim.ops._moving import mapped

__all__ = ["Generator", "dropout_gradient"]

_GOLDEN = 0x9E3779B97F4A7C15


class Generator:
    """A stream on every worker, seeded when the program reaches this line. `seed` is a number or an integer tensor.

    A `persistent` generator is seeded only once, so that each run of a session goes on where the last one stopped.
    """

    def __init__(self, seed: Any = 0, *, persistent: bool = False) -> None:
        if isinstance(seed, Tensor):
            if as_integers("Generator", "seed", seed).size != 1:
                raise refuse(f"Generator needs one seed, not shape {seed.shape}.")
            seed = mapped(seed.reshape(()), replicated()).astype(uint64)
        else:
            seed = scalar(np.uint64(whole_number("Generator", "the seed", seed, 0, 2**64 - 1)), uint64, "seed")
        program = current_program()
        shape = (program.tiles, program.machine.workers, 2)
        mapping = counts(np.ones(program.tiles, int))
        if persistent:
            self._state = tensor(np.zeros(shape, np.uint64), uint64, mapping, "random state", persistent=True)
        else:
            self._state = empty(shape, uint64, mapping, "random state")
        seed_streams(self._state, seed, persistent)

    def bits(self, shape: Any, dtype: DType = uint64, mapping: Mapping | None = None) -> Tensor:
        """The generator's own output, or for a narrower integer type its high bits."""
        dtype = _type("bits", dtype, floating=False)
        return self._draw(shape, dtype, mapping, _high_bits, 8 * dtype.itemsize)

    def integers(self, shape: Any, low: int, high: int, dtype: DType = int32, mapping: Mapping | None = None) -> Tensor:
        """Each of `low` up to but without `high` equally often."""
        dtype = _type("integers", dtype, floating=False)
        limits = np.iinfo(dtype.host)
        low = whole_number("integers", f"low, for {dtype},", low, limits.min, limits.max)
        high = whole_number("integers", f"high, for {dtype},", high, low + 1, limits.max + 1)
        return self._draw(shape, dtype, mapping, _integer, low % 2**64, high - low - 1)

    def uniform(
        self, shape: Any, low: float = 0, high: float = 1, dtype: DType = float32, mapping: Mapping | None = None
    ) -> Tensor:
        """From `low` up to but without `high`, also after rounding to `dtype`."""
        dtype = _type("uniform", dtype)
        with np.errstate(over="ignore"):
            least, above = (dtype.host.type(real_number("uniform", "bound", bound)) for bound in (low, high))
        if not -math.inf < least < above < math.inf:
            raise refuse(f"uniform needs low below high, both finite in {dtype}, not {low!r} and {high!r}.")
        most = float(np.nextafter(above, least))
        return self._draw(shape, dtype, mapping, _uniform, _working(dtype), float(low), float(high), float(least), most)

    def normal(
        self, shape: Any, mean: float = 0, std: float = 1, dtype: DType = float32, mapping: Mapping | None = None
    ) -> Tensor:
        """By Marsaglia's polar method."""
        return self._normal("normal", shape, mean, std, math.inf, dtype, mapping)

    def truncated_normal(
        self,
        shape: Any,
        mean: float = 0,
        std: float = 1,
        bound: float = 2,
        dtype: DType = float32,
        mapping: Mapping | None = None,
    ) -> Tensor:
        """A normal value, drawn again until it is within `bound * std` of the mean."""
        return self._normal("truncated_normal", shape, mean, std, bound, dtype, mapping)

    def bernoulli(self, shape: Any, probability: float, dtype: DType = bool_, mapping: Mapping | None = None) -> Tensor:
        """1 with this probability, and otherwise 0."""
        if not 0 <= real_number("bernoulli", "probability", probability) <= 1:
            raise refuse(f"bernoulli needs a probability from 0 to 1, not {probability!r}.")
        return self._draw(shape, dtype, mapping, _bernoulli, round(float(probability) * 2**53))

    def dropout(self, x: Any, rate: float) -> tuple[Tensor, Tensor]:
        """`x` with a fraction `rate` set to zero and the rest divided by 1 - rate; and the mask of what was kept."""
        x = as_floats("dropout", x)
        kept = self.bernoulli(x.shape, 1 - _rate("dropout", rate), bool_, x.mapping)
        return dropout_gradient(x, kept, rate), kept

    def _normal(self, op: str, shape: Any, mean: float, std: float, bound: float, dtype: DType, mapping: Any) -> Tensor:
        mean = real_number(op, "mean", mean)
        std = real_number(op, "std", std)
        bound = real_number(op, "bound", bound)
        if not (std >= 0 and bound >= 1e-30):
            raise refuse(f"{op} needs a std that is not negative and a positive bound, not {std!r} and {bound!r}.")
        dtype = _type(op, dtype)
        return self._draw(shape, dtype, mapping, _normal, _working(dtype), mean, std, bound)

    def _draw(
        self, shape: Any, dtype: DType, mapping: Mapping | None, rule: Callable[..., Any], *values: Any
    ) -> Tensor:
        out = empty(shape_of("Generator", shape), dtype, mapping, "random")
        if out.is_replicated:
            return self._draw(shape, dtype, linear(), rule, *values).remap(replicated())
        draw(out.ravel(), self._state, rule, values)
        return out


def dropout_gradient(grad: Any, kept: Any, rate: float) -> Tensor:
    """The gradient of `x`, given the mask that `Generator.dropout` returned."""
    grad = as_floats("dropout_gradient", grad)
    kept = as_tensor(kept)
    expect_shape("dropout_gradient", "a gradient", grad, kept.shape)
    result: Any = np.where(kept, widened(grad) * (1 / (1 - _rate("dropout_gradient", rate))), 0)
    return converted(result, grad.dtype)


def _type(op: str, dtype: DType, floating: bool = True) -> DType:
    dtype = dtype_of(op, dtype)
    if not (dtype.is_float if floating else dtype.is_integer):
        raise refuse(f"{op} makes {'floating-point numbers' if floating else 'integers'}, not {dtype}.")
    return dtype


def _rate(op: str, rate: float) -> float:
    if not 0 <= real_number(op, "rate", rate) < 1:
        raise refuse(f"{op} needs a rate from 0 up to but without 1, not {rate!r}.")
    return float(rate)


def _working(dtype: DType) -> DType:
    return float64 if dtype.itemsize == 8 else float32


def _rotated(word: Any, bits: int) -> Any:
    return word << bits | word >> (64 - bits)


def _next(state: Any) -> Any:
    first, second = state[0], state[1]
    differ, both = first ^ second, first & second
    new_first = _rotated(first, 55) ^ differ ^ (differ << 14)
    new_second = _rotated(differ, 36)
    state[0] = new_first
    state[1] = new_second
    return differ ^ (_rotated(both, 1) | _rotated(both, 2))


def _split_mix(seed: Any, n: Any) -> Any:
    word = seed + uint64(n) * _GOLDEN
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9
    word = (word ^ word >> 27) * 0x94D049BB133111EB
    return word ^ word >> 31


def _high_bits(state: Any, bits: int) -> Any:
    return _next(state) >> (64 - bits)


def _unit(state: Any, dtype: DType) -> Any:
    """A multiple of 2^-24, or in float64 of 2^-53, in [0, 1)."""
    bits = 53 if dtype is float64 else 24
    signed = int64 if dtype is float64 else int32
    return signed(_high_bits(state, bits)).astype(dtype) * 2.0**-bits


def _integer(state: Any, low: int, span: int) -> Any:
    value = _high_bits(state, span.bit_length())
    while value > span:
        value = _high_bits(state, span.bit_length())
    return value + low


def _uniform(state: Any, dtype: DType, low: float, high: float, least: float, most: float) -> Any:
    # Halves, because high - low may overflow.
    half = _unit(state, dtype) * (high / 2 - low / 2)
    return np.clip(low + half + half, least, most)


def _bernoulli(state: Any, threshold: int) -> Any:
    return _high_bits(state, 53) < threshold


def _normal(state: Any, dtype: DType, mean: float, std: float, bound: float) -> Any:
    while True:
        u = 2 * _unit(state, dtype) - 1
        if bound < 1:
            # Few normal values would fall in so narrow a range, but nearly all uniform ones pass.
            z = u * bound
            accepted = _unit(state, dtype) < np.exp(-0.5 * z * z)
        else:
            v = 2 * _unit(state, dtype) - 1
            radius = u * u + v * v
            z = u * np.sqrt(-2 * np.log(radius) / radius)
            accepted = (radius > 0) & (radius < 1) & (abs(z) <= bound)
        if accepted:
            break
    return mean + std * z


@codelet(kind="workers")
def seed_streams(states: InOut, seed: In, once: bool) -> None:
    state, stream = states[0, worker_id()], tile_id() * states.shape[1] + worker_id()
    # No stream ever has the state zero.
    if not once or (state[0] | state[1]) == 0:
        for word in (0, 1):
            state[word] = _split_mix(_split_mix(seed, 1), 2 * stream + word + 1)


@codelet(kind="workers")
def draw(out: Out, states: InOut, rule: Callable[..., Any], values: tuple[Any, ...]) -> None:
    for i in worker_range(len(out)):
        out[i] = rule(states[0, worker_id()], *values)
