import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import ipusim as ipu
from ipusim.ops.random import Generator, dropout_gradient

MASK = 2**64 - 1
N = 40_000


def split_mix(state):
    while True:
        z = state = (state + 0x9E3779B97F4A7C15) & MASK
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK
        z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
        yield z ^ z >> 31


def xoroshiro128aox(s0, s1):
    """Bit by bit, as the hardware does it."""
    s0, s1 = ([word >> i & 1 for i in range(64)] for word in (s0, s1))
    while True:
        x = [a ^ b for a, b in zip(s0, s1, strict=True)]
        yield sum((x[i] ^ (s0[i - 1] & s1[i - 1] | s0[i - 2] & s1[i - 2])) << i for i in range(64))
        s0, s1 = [s0[i - 55] ^ x[i] ^ (i >= 14 and x[i - 14]) for i in range(64)], [x[i - 36] for i in range(64)]


def streams(seed, count):
    words = split_mix(next(split_mix(seed)))
    return [xoroshiro128aox(next(words), next(words)) for _ in range(count)]


def test_the_model_of_split_mix_gives_its_published_first_value():
    assert next(split_mix(0)) == 0xE220A8397B1DCDAF


@pytest.mark.parametrize("seed", [0, MASK])
def test_each_worker_has_its_own_stream(on_two_ipus, backend, seed):
    def build():
        generator = Generator(seed)
        return generator.bits((8, 6, 3)), generator.bits(8 * 6, ipu.uint16), generator.uniform(8 * 6)

    words, short, unit = on_two_ipus(build, backend=backend)
    expected = np.array([list(itertools.islice(stream, 5)) for stream in streams(seed, 48)], np.uint64)
    assert_array_equal(words.reshape(48, 3), expected[:, :3], strict=True)
    assert_array_equal(short, expected[:, 3] >> 48)
    assert_array_equal(unit, (expected[:, 4] >> 40) / 2**24)


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda g: g.uniform(N, -2, 5), stats.uniform(-2, 7)),
        (lambda g: g.uniform(N, dtype=ipu.float64), stats.uniform()),
        (lambda g: g.normal(N, 1, 3), stats.norm(1, 3)),
        (lambda g: g.normal(N, dtype=ipu.float16), stats.norm()),
        (lambda g: g.truncated_normal(N, 1, 3), stats.truncnorm(-2, 2, 1, 3)),
        (lambda g: g.truncated_normal(N, bound=0.9), stats.truncnorm(-0.9, 0.9)),
    ],
)
def test_continuous_distributions(on_two_ipus, draw, law):
    x = on_two_ipus(lambda: draw(Generator(1))).astype(float)
    assert stats.kstest(x, law.cdf).pvalue > 1e-3
    assert law.support()[0] <= x.min() and x.max() <= law.support()[1]
    # Neither the next value of a stream nor the next tile's follows from this one.
    for lag in (1, N // 8):
        assert stats.pearsonr(x[:-lag], x[lag:]).pvalue > 1e-3


def test_discrete_distributions(on_two_ipus):
    def build():
        g = Generator(2)
        return g.integers(N, -3, 8, ipu.int8), g.integers(9, 4, 5), *(g.bernoulli(N, p) for p in (0.3, 0, 1))

    whole, fixed, some, none, every = on_two_ipus(build)
    assert (whole.min(), whole.max()) == (-3, 7) and stats.chisquare(np.bincount(whole + 3)).pvalue > 1e-3
    assert stats.binomtest(int(some.sum()), N, 0.3).pvalue > 1e-3
    assert np.all(fixed == 4) and every.all() and not none.any()


def test_rounding_never_reaches_the_upper_bound(on_two_ipus):
    assert on_two_ipus(lambda: Generator().uniform(N, dtype=ipu.float16)).max() == np.float16(1 - 2**-11)


def test_dropout(on_any, rng):
    def build(x):
        y, kept = Generator(3).dropout(x, 0.25)
        return y, kept, dropout_gradient(-x, kept, 0.25)

    x = np.float32(rng.standard_normal((61, 33)))
    y, kept, dx = on_any(build, x)
    assert stats.binomtest(int(kept.sum()), x.size, 0.75).pvalue > 1e-3
    assert_allclose(y, x * kept / 0.75, 1e-6)
    assert_array_equal(dx, -y)


def test_seeds_as_inputs_and_streams_that_outlive_a_run():
    with ipu.Program(1) as program:
        seed = ipu.input("seed", (), ipu.int32)
        ipu.output("again", Generator(seed).bits(1))
        ipu.output("onward", Generator(seed, persistent=True).bits(1))
    with ipu.Session(program) as session:
        results = [session.run({"seed": seed}) for seed in (5, 5, 6)]
    assert [r["again"][0] for r in results] == [next(streams(seed, 1)[0]) for seed in (5, 5, 6)]
    assert [r["onward"][0] for r in results] == list(itertools.islice(streams(5, 1)[0], 3))
