import ml_dtypes
import numpy as np
import pytest
from harness import assert_same_bits
from numpy.testing import assert_array_equal
from scipy import stats

import ipusim as ipu
from ipusim.ops import floats
from ipusim.ops.floats import Format
from ipusim.ops.random import Generator

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

PEERS = {
    ml_dtypes.float8_e4m3fnuz: floats.FP8_143,
    ml_dtypes.float8_e5m2fnuz: floats.FP8_152,
    ml_dtypes.bfloat16: floats.BFLOAT16,
    np.float16: floats.FLOAT16,
    ml_dtypes.float8_e3m4: Format(3, 4),
    ml_dtypes.float8_e4m3b11fnuz: Format(4, 3, bias=11, infinity=False),
}


def every_pattern(peer):
    size = np.dtype(peer).itemsize
    return np.arange(256**size).astype(f"u{size}")


def hard_cases(peer):
    """Each value of the format, each tie, the float32 on either side of those, and some of everything else."""
    values = np.unique(every_pattern(peer).view(peer).astype(float))
    values = values[np.isfinite(values)]
    past = 2 * values[-1] - values[-2]
    values = np.concatenate([[-past], values, [past]])
    marks = np.float32([*values, *(values[1:] + values[:-1]) / 2, -0.0, np.inf, -np.inf, np.nan])
    others = np.random.default_rng(0).integers(0, 2**32, 2000, np.uint32).view(np.float32)
    return np.concatenate([marks, np.nextafter(marks, np.inf), np.nextafter(marks, -np.inf), others])


@pytest.mark.parametrize("peer", PEERS)
def test_formats_match_ml_dtypes(on_two_ipus, peer):
    format, x, patterns = PEERS[peer], hard_cases(peer), every_pattern(peer)
    bits, values = on_two_ipus(lambda x, p: (floats.encode(x, format), floats.decode(p, format)), x, patterns)
    assert bits.dtype == patterns.dtype
    assert_same_bits(bits.view(peer).astype(np.float32), x.astype(peer).astype(np.float32))
    assert_same_bits(values, patterns.view(peer).astype(np.float32))


def test_the_widest_format_is_float32(on_two_ipus):
    x = hard_cases(ml_dtypes.bfloat16)[::50]
    assert_same_bits(on_two_ipus(lambda x: floats.quantize(x, Format(8, 23), "up"), x), x)


@pytest.mark.parametrize("rounding", ["up", "down", "toward_zero", "nearest_away"])
def test_other_roundings(on_two_ipus, rounding):
    grid = np.unique(every_pattern(ml_dtypes.float8_e3m4).view(ml_dtypes.float8_e3m4).astype(float))[:-1]
    x = hard_cases(ml_dtypes.float8_e3m4)
    x = x[~np.isnan(x) & ((abs(x) <= grid[-2]) | (rounding != "nearest_away"))]
    below, above = grid[np.searchsorted(grid, x, "right") - 1], grid[np.searchsorted(grid, x)]
    inner, outer = np.where(x < 0, above, below), np.where(x < 0, below, above)
    nearest = np.where(abs(outer - x) <= abs(inner - x), outer, inner)
    expected = {"up": above, "down": below, "toward_zero": inner, "nearest_away": nearest}[rounding]
    assert_array_equal(on_two_ipus(lambda x: floats.quantize(x, Format(3, 4), rounding), x), expected)


def test_scale_and_saturation(on_any, rng):
    x = np.float16([*rng.standard_normal(45) / 8, 9, -np.inf, 2**-14, np.nan]).reshape(7, 7)

    def build(x):
        return [floats.quantize(x, floats.FP8_143, scale=scale, saturate=True) for scale in (-6, ipu.scalar(-6))]

    expected = np.clip(np.float32(x) * 64, -240, 240).astype(ml_dtypes.float8_e4m3fnuz).astype(np.float32) / 64
    for got in on_any(build, x):
        assert_same_bits(got, expected)


def test_stochastic_rounding_is_unbiased(on_two_ipus):
    # A normal number, one whose carry raises the exponent, one below the least subnormal, and an exact one.
    cases = [(1, 1 + 2**-10, 0.25), (-2 + 2**-10, -2, 0.875), (0, 2**-24, 2**-5), (3, 4, 0)]
    x = np.float32([[near + chance * (far - near)] * 8000 for near, far, chance in cases])
    rounded = on_two_ipus(lambda x: floats.stochastic_float16(x, Generator(1)), x)
    assert rounded.dtype == np.float16
    for row, (near, far, chance) in zip(rounded, cases, strict=True):
        assert np.all((row == near) | (row == far))
        assert stats.binomtest(int(np.sum(row == far)), len(row), chance).pvalue > 1e-3
