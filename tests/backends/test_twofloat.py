"""The published relative error bounds of double-word arithmetic, against exact fractions."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from harness import assert_same_bits, evaluate

import ipusim as ipu

U = Fraction(1, 2**24)
PAIR = ipu.twofloat32.storage
# (operation, whether the second operand is a plain float32): bound
BOUNDS = {
    (operator.add, True): 2 * U**2,
    (operator.add, False): 3 * U**2 + 13 * U**3,
    (operator.sub, True): 2 * U**2,
    (operator.sub, False): 3 * U**2 + 13 * U**3,
    (operator.mul, True): 3 * U**2 / 2 + 4 * U**3,
    (operator.mul, False): 7 * U**2,
    (operator.truediv, True): 3 * U**2,
    (operator.truediv, False): 15 * U**2 + 56 * U**3,
}


def words(seed, count, exponents=(-30, 30)):
    """Random pairs, half of them just above a power of two with a large low word, where errors are greatest."""
    random, pairs = np.random.default_rng(seed), np.empty(count, PAIR)
    fraction = random.random(count) * np.where(np.arange(count) % 2, 0.999, 2.0**-10) + 2.0**-22
    scale = 2.0 ** random.integers(*exponents, count) * random.choice([-1, 1], count)
    pairs["hi"] = (1 + fraction) * scale
    pairs["lo"] = random.uniform(-0.999, 0.999, count) * 2.0**-24 * scale
    return pairs


def exact(values):
    if values.dtype == PAIR:
        return [Fraction(hi) + Fraction(lo) for hi, lo in values.tolist()]
    return [Fraction(value) for value in values.tolist()]


def computed(function, *arrays):
    """The exact value of each resulting pair. A float64 cannot always hold it, so the words are fetched apart."""

    def build():
        result = function(*(ipu.tensor(x, ipu.twofloat32 if x.dtype == PAIR else None) for x in arrays))
        high = result.astype(ipu.float32)
        return high, (result - high).astype(ipu.float32)

    return [high + low for high, low in zip(*map(exact, evaluate(build)), strict=True)]


def assert_within_bound(operation, x, y):
    bound = BOUNDS[operation, y.dtype != PAIR]
    for found, a, b in zip(computed(operation, x, y), exact(x), exact(y), strict=True):
        assert abs(found - operation(a, b)) <= bound * abs(operation(a, b))


@pytest.mark.parametrize(("operation", "plain"), BOUNDS)
def test_each_operation_meets_its_bound(operation, plain):
    x, y = words(1, 600), words(2, 600)
    # Operands of one size, and operands that all but cancel.
    x[:300], y[:300] = words(3, 300, (0, 2)), words(4, 300, (0, 2))
    y["hi"][:100] = x["hi"][:100] * np.float32([1, -1] * 50)
    y["lo"][:100] = x["lo"][:100] * np.float32(0.3)
    assert_within_bound(operation, x, y["hi"] if plain else y)


@pytest.mark.parametrize("exponents", [(-70, -69), (113, 114)])
@pytest.mark.parametrize("operation", [operator.add, operator.mul, operator.truediv])
def test_the_bounds_hold_to_the_ends_of_the_documented_range(operation, exponents):
    y = words(6, 100, exponents if operation is operator.add else (0, 1))
    assert_within_bound(operation, words(5, 100, exponents), y)


def test_the_square_root_meets_its_bound():
    x, bound = words(7, 600, (-70, 115)), 25 * U**2 / 8
    x["hi"] = abs(x["hi"])
    for root, square in zip(computed(np.sqrt, x), exact(x), strict=True):
        assert (1 - bound) ** 2 * square <= root**2 <= (1 + bound) ** 2 * square


def test_comparisons_and_rounding_see_the_low_word():
    x = np.array([2.0**30 + 0.5, -(2.0**30) - 0.5, 1 + 2.0**-40, 1 - 2.0**-40, 1.0, 0.0, -2.5])
    functions = [np.floor, np.ceil, np.trunc, abs, np.sign, lambda t: t > 1, lambda t: t == 1]
    functions += [lambda t: np.maximum(t, 1), lambda t: np.minimum(t, 1), lambda t: t.astype(np.int32)]
    found = evaluate(lambda: [function(ipu.tensor(x, ipu.twofloat32)) for function in functions])
    for actual, function in zip(found, functions, strict=True):
        np.testing.assert_array_equal(actual, function(x))


def test_past_its_range_the_result_is_nan_rather_than_wrong():
    def build():
        large, infinite = (ipu.tensor([value], ipu.twofloat32) for value in (2.0**116, np.inf))
        return large * 0.5, infinite + 1, 1 / ipu.zeros(1, ipu.twofloat32)

    assert np.isnan(evaluate(build)).all()


def test_a_sum_keeps_digits_that_float32_loses():
    x = np.float32([2**24, *[0.25] * 100, -(2**24)])
    assert_same_bits(evaluate(lambda: ipu.tensor(x).astype(ipu.twofloat32).sum()), np.float64(25))


def test_a_missing_function_is_refused_with_advice():
    with ipu.Program(1), pytest.raises(ipu.TraceError, match=r"twofloat32 has no 'exp'.*astype"):
        np.exp(ipu.ones(2, ipu.twofloat32))
