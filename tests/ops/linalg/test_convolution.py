import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import ipusim
from ipusim import ops


def reference(x, w, stride=1, padding=((0, 0), (0, 0)), dilation=1, groups=1):
    """From SciPy's correlation, in float64."""
    if x.ndim == 3:
        return reference(x[:, None], w[None], (1, stride), [(0, 0), padding[-1]], (1, dilation), groups)[:, 0]
    (down, across), gaps = np.broadcast_to(stride, 2), np.broadcast_to(dilation, 2)
    spaced = np.zeros((*((np.array(w.shape[:2]) - 1) * gaps + 1), *w.shape[2:]))
    spaced[:: gaps[0], :: gaps[1]] = w
    inputs = np.split(np.pad(x.astype(float), [(0, 0), *padding, (0, 0)]), groups, axis=3)
    features = [
        signal.correlate(inputs[f * groups // w.shape[3]], spaced[None, ..., f], "valid", "direct")
        for f in range(w.shape[3])
    ]
    return np.concatenate(features, axis=3)[:, ::down, ::across]


def differences(loss, x):
    """Central differences, which are exact for a loss that is linear in x."""
    steps = np.eye(x.size).reshape(-1, *x.shape)
    return np.array([(loss(x + step) - loss(x - step)) / 2 for step in steps]).reshape(x.shape)


def all_three(x, w, dy, **options):
    return (
        ops.convolution(x, w, **options),
        ops.convolution_input_gradient(dy, w, x.shape, **options),
        ops.convolution_filter_gradient(x, dy, w.shape, **options),
    )


GENERAL = {"stride": (2, 3), "padding": [(2, 1), (0, 3)], "dilation": (2, 1), "groups": 2}
CASES = [
    ("direct", (2, 7, 6, 4), (3, 2, 2, 6), GENERAL, 7),
    ("im2col", (2, 7, 6, 4), (3, 2, 2, 6), GENERAL, 7),
    ("direct", (3, 7, 5, 3), (3, 3, 1, 3), {"groups": 3}, 20),
    ("im2col", (3, 17, 3), (4, 3, 5), {"stride": 2, "dilation": 3, "padding": [(1, 2)]}, 20),
    ("1x1", (2, 3, 5, 6), (1, 1, 3, 4), {"groups": 2}, 7),
    ("winograd", (2, 5, 6, 4), (3, 3, 2, 6), {"padding": [(1, 1), (0, 3)], "groups": 2}, 7),
    ("winograd", (2, 9, 3), (3, 3, 2), {}, 20),
]


@pytest.mark.parametrize(("algorithm", "input_shape", "filter_shape", "options", "tiles"), CASES)
def test_forward_matches_scipy_and_gradients_match_differences(
    compute, normal, algorithm, input_shape, filter_shape, options, tiles
):
    x, w = normal(*input_shape), normal(*filter_shape)
    expected = reference(x, w, **options)
    dy = normal(*expected.shape)
    y, dx, dw = compute(lambda *t: all_three(*t, algorithm=algorithm, **options), x, w, dy, tiles=tiles)
    np.testing.assert_allclose(y, expected, atol=2e-5)
    np.testing.assert_allclose(dx, differences(lambda v: np.vdot(reference(v, w, **options), dy), x), atol=2e-5)
    np.testing.assert_allclose(dw, differences(lambda v: np.vdot(reference(x, v, **options), dy), w), atol=5e-5)


@pytest.mark.parametrize("algorithm", ["direct", "im2col"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.int32, 0)])
def test_other_types_with_scattered_elements(compute, normal, scattered, algorithm, dtype, tolerance):
    x, w = (4 * normal(2, 9, 8, 5)).astype(dtype), (4 * normal(3, 3, 5, 4)).astype(dtype)
    y = compute(lambda x, w: ops.convolution(x, w, algorithm=algorithm), x, w, mapping=scattered)
    assert y.dtype == dtype
    np.testing.assert_allclose(y, reference(x, w), rtol=tolerance, atol=tolerance)


def test_same_padding_of_a_channels_first_view(compute, normal):
    x, w = normal(2, 3, 8, 7), normal(4, 3, 3, 5)
    y = compute(lambda x, w: ops.convolution(x.transpose(0, 2, 3, 1), w, stride=(1, 2), padding="same"), x, w)
    np.testing.assert_allclose(y, reference(x.transpose(0, 2, 3, 1), w, (1, 2), [(1, 2), (1, 1)]), atol=2e-5)


def test_a_selector_sees_each_problem_and_decides():
    seen = []

    def selector(problem):
        seen.append((problem.direction, problem.output, problem.algorithms, ops.select_convolution(problem)))
        return "1x1"

    with ipusim.Program(4):
        all_three(
            ipusim.zeros((1, 2, 3, 4)), ipusim.zeros((1, 1, 4, 5)), ipusim.zeros((1, 2, 3, 5)), algorithm=selector
        )
        with pytest.raises(ipusim.TraceError, match="needs a 1x1 window.*can use: direct, im2col, winograd"):
            ops.convolution(ipusim.zeros((1, 4, 4, 2)), ipusim.zeros((3, 3, 2, 2)), algorithm=selector)
    directions = ["forward", "input_gradient", "filter_gradient"]
    assert seen[:3] == [(direction, (2, 3), ("direct", "im2col", "1x1"), "1x1") for direction in directions]


@pytest.mark.parametrize(
    ("dtype", "size", "channels", "groups", "expected"),
    [
        (ipusim.float32, 8, 3, 1, "im2col"),
        (ipusim.float32, 8, 64, 1, "winograd"),
        (ipusim.float16, 8, 64, 1, "im2col"),
        (ipusim.float32, 8, 64, 64, "direct"),
        (ipusim.float32, 100, 8, 1, "direct"),
    ],
)
def test_the_default_selector(dtype, size, channels, groups, expected):
    image = (size, size)
    problem = ops.ConvolutionProblem("forward", dtype, 1, image, channels, (3, 3), image, channels, groups=groups)
    with ipusim.Program(4):
        assert ops.select_convolution(problem) == expected


@pytest.mark.parametrize(
    ("filter_shape", "options", "message"),
    [
        ((3, 4, 2), {}, "one or two sizes"),
        ((3, 3, 3, 2), {}, "3 channels on its last axis"),
        ((3, 3, 2, 3), {"groups": 2}, "divide into the groups"),
        ((3, 3, 2, 2), {"groups": 2.0}, "groups to be a whole number"),
        ((3, 3, 4, 2), {"stride": 0}, "stride is a whole number"),
        ((3, 3, 4, 2), {"dilation": 3}, "more than the padded input"),
        ((3, 3, 4, 2), {"padding": "full"}, "padding is"),
        ((3, 3, 4, 2), {"padding": -1}, "padding is"),
        ((3, 3, 4, 2), {"algorithm": "fft"}, "does not exist"),
        ((3, 3, 4, 2), {"algorithm": "winograd", "stride": 2}, "stride 1"),
    ],
)
def test_mistakes_are_named(filter_shape, options, message):
    with ipusim.Program(4), pytest.raises(ipusim.TraceError, match=f"test_convolution.py.*{message}"):
        ops.convolution(ipusim.zeros((1, 5, 5, 4)), ipusim.zeros(filter_shape), **options)


@pytest.mark.parametrize("algorithm", ["direct", "im2col", "winograd"])
def test_the_result_for_one_image_is_spread_over_the_tiles(algorithm):
    with ipusim.Program(16):
        y = ops.convolution(ipusim.zeros((1, 6, 6, 4)), ipusim.zeros((3, 3, 4, 8)), algorithm=algorithm)
        assert len(np.unique(y.owners())) == 16


def test_a_gradient_of_the_wrong_shape_is_refused():
    with ipusim.Program(4), pytest.raises(ipusim.TraceError, match=r"output has shape \(1, 3, 2\)"):
        ops.convolution_filter_gradient(ipusim.zeros((1, 5, 4)), ipusim.zeros((1, 5, 2)), (3, 4, 2))


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.data())
def test_random_geometry_is_exact_in_small_integers(compute, data):
    def pair(low, high):
        return data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    (groups, channels), (batch, features), rng = pair(1, 3), pair(1, 4), np.random.default_rng(0)
    options = {"stride": pair(1, 3), "dilation": pair(1, 2), "padding": [pair(0, 4), pair(0, 4)], "groups": groups}
    x = rng.integers(-3, 4, (batch, *pair(5, 12), groups * channels)).astype(np.float32)
    w = rng.integers(-3, 4, (*pair(1, 3), channels, groups * features)).astype(np.float32)
    expected = reference(x, w, **options)
    dy = rng.integers(-3, 4, expected.shape).astype(np.float32)

    def selector(problem):
        return data.draw(st.sampled_from(problem.algorithms))

    tiles = data.draw(st.sampled_from([1, 7, 50]))
    y, dx, dw = compute(lambda *t: all_three(*t, algorithm=selector, **options), x, w, dy, tiles=tiles)
    np.testing.assert_array_equal(y, expected)
    u, v = rng.integers(-99, 99, x.shape), rng.integers(-99, 99, w.shape)
    assert np.vdot(dx, u) == np.vdot(reference(u, w, **options), dy)
    assert np.vdot(dw, v) == np.vdot(reference(x, v, **options), dy)
