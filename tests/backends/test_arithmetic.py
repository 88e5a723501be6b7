"""Every operator and cast on the edge values of every type: both backends, against NumPy."""

import math

import numpy as np
import pytest
from harness import assert_same_bits, evaluate
from scipy import special

import ipusim as ipu

INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
FLOATS = ["float16", "float32", "float64"]
TYPES = ["bool", *INTEGERS, *FLOATS]

LOGIC = "less less_equal greater greater_equal equal not_equal logical_and logical_or logical_xor logical_not "
ON_BOOL = LOGIC + "add multiply minimum maximum bitwise_and bitwise_or bitwise_xor invert"
ON_NUMBERS = LOGIC + "add subtract multiply negative positive absolute square sign floor_divide remainder fmod "
ON_NUMBERS += "isnan isinf isfinite floor ceil trunc "
ON_INTEGERS = (
    ON_NUMBERS + "minimum maximum bitwise_and bitwise_or bitwise_xor invert left_shift right_shift bitwise_count"
)
ON_FLOATS = ON_NUMBERS + "divide sqrt reciprocal rint copysign signbit fabs"
LIBRARY = "exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh "
LIBRARY += "cbrt power arctan2 hypot"


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 7, limits.bits - 1, limits.bits, limits.max - 1, limits.max]
        return np.array(values + ([-1, -7, limits.min] if limits.min else [limits.max // 2 + 1]), dtype)
    limits = np.finfo(dtype)
    small, large = limits.smallest_subnormal, limits.max
    return np.array([0.0, -0.0, 1, -1, 0.1, 2.5, -3.5, 300, small, large, -large, np.inf, -np.inf, np.nan], dtype)


def pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype))]


def on_tiles_and_in_numpy(names, *arrays):
    functions = [getattr(np, name) for name in names.split()]

    def apply_all(*operands):
        return [function(*operands[: function.nin]) for function in functions]

    actual = evaluate(lambda: apply_all(*map(ipu.tensor, arrays)))
    return zip(names.split(), actual, apply_all(*arrays), strict=True)


@pytest.mark.parametrize("dtype", TYPES)
def test_exact_operators_match_numpy_in_every_bit(dtype):
    names = ON_BOOL if dtype == "bool" else ON_INTEGERS if dtype in INTEGERS else ON_FLOATS
    for name, actual, expected in on_tiles_and_in_numpy(names, *pairs(dtype)):
        assert_same_bits(actual, expected, name)


@pytest.mark.parametrize("dtype", FLOATS)
def test_extremes_match_numpy_but_for_the_sign_of_zero(dtype):
    for name, actual, expected in on_tiles_and_in_numpy("minimum maximum fmin fmax", *pairs(dtype)):
        np.testing.assert_array_equal(actual, expected, name, strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_library_functions_are_within_a_few_ulps_of_numpy(dtype):
    x, y = pairs(dtype)
    tolerances = {"rtol": 4 * float(np.finfo(dtype).eps), "atol": float(np.finfo(dtype).smallest_subnormal)}
    for name, actual, expected in on_tiles_and_in_numpy(LIBRARY, x, y):
        np.testing.assert_allclose(actual, expected, err_msg=name, strict=True, **tolerances)
    others = evaluate(lambda: [function(ipu.tensor(x)) for function in (ipu.erf, ipu.sigmoid, ipu.rsqrt)])
    for actual, expected in zip(others, (special.erf(x), special.expit(x), 1 / np.sqrt(x)), strict=True):
        np.testing.assert_allclose(actual, expected.astype(dtype), **tolerances)


@pytest.mark.parametrize("source", TYPES)
def test_casts_match_numpy_and_saturate_where_it_is_undefined(source):
    x = edges(source)
    for target, actual in zip(TYPES, evaluate(lambda: [ipu.tensor(x).astype(t) for t in TYPES]), strict=True):
        expected = x.astype(target)
        if source in FLOATS and target in INTEGERS:
            low, high = np.iinfo(target).min, np.iinfo(target).max
            expected = np.array([0 if math.isnan(v) else int(min(max(v, low), high)) for v in x.tolist()], target)
        assert_same_bits(actual, expected, target)


def test_float64_rounds_to_float16_once():
    x = 1 + 2.0**-11 + np.array([-(2.0**-40), 0, 2.0**-40])
    assert_same_bits(evaluate(lambda: ipu.tensor(x).astype("float16")), x.astype("float16"))


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_integer_powers_wrap_and_leading_zeros_are_counted(dtype):
    x, bits = edges(dtype), np.iinfo(dtype).bits
    exponents = np.arange(len(x), dtype=dtype) * 3
    power, cube, zeros = evaluate(
        lambda: [(t := ipu.tensor(x)) ** ipu.tensor(exponents), t**3, ipu.count_leading_zeros(t)]
    )
    assert_same_bits(power, x**exponents)
    assert_same_bits(cube, x**3)
    assert zeros.tolist() == [bits - (v % 2**bits).bit_length() for v in x.tolist()]


def test_a_product_is_rounded_before_it_is_added():
    x = np.float32([1 + 2**-12] * 40)
    assert_same_bits(evaluate(lambda: (t := ipu.tensor(x)) * t - (1 + 2**-11), tiles=1), np.zeros(40, np.float32))


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        ("of('int8') + 1", "int8"),
        ("of('int8') + of('uint8')", "int16"),
        ("of('int32') * 0.5", "float32"),
        ("of('int64') / of('int64')", "float32"),
        ("of('int64') + of('float16')", "float16"),
        ("of('float16') * 0.5", "float16"),
        ("of('float32') * np.sqrt(2)", "float32"),
        ("of('float32') * np.ones(2)", "float64"),
        ("of('float32') * ipu.float64(2)", "float64"),
        ("of('float32') + ipu.twofloat32(0.1)", "twofloat32"),
        ("of('float16') * ipu.float32(2)", "float32"),
        ("of('int32') + ipu.int64(1)", "int64"),
        ("of('twofloat32') + of('float64')", "float64"),
        ("of('bool').sum()", "int32"),
        ("ipu.scalar(ipu.twofloat32(0.1))", "twofloat32"),
    ],
)
def test_result_types(expression, dtype):
    with ipu.Program(1):
        assert eval(expression, {"of": lambda t: ipu.ones(2, t), "np": np, "ipu": ipu}).dtype is ipu.DType(dtype)


def test_comparisons_use_true_values():
    small, unsigned = np.int8([-128, 127]), np.uint32([0, 2**32 - 1])
    found = evaluate(lambda: [ipu.tensor(small) < 300, ipu.tensor(unsigned) > -1, ipu.tensor(unsigned) > small])
    assert np.all(found)


def test_bit_casts_keep_every_bit():
    x = edges("float32")
    bits, back = evaluate(lambda: [b := ipu.tensor(x).view(ipu.uint32), ipu.bitcast(b, ipu.float32)])
    assert_same_bits(bits, x.view(np.uint32))
    assert_same_bits(back, x)
