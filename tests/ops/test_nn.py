import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from ipusim.ops import nn

TOLERANCE = {np.float16: 2e-3, np.float32: 2e-5, np.float64: 1e-7}


@pytest.fixture
def check(rng, finite_differences):
    """Compare a layer with `reference`, and its gradient with the reference's finite differences."""

    def compare(on_tiles, name, reference, arrays, *options, dtype=np.float32, differentiable=1):
        arrays = [array.astype(dtype) if array.dtype.kind == "f" else array for array in arrays]
        exact = [array.astype(float) if array.dtype.kind == "f" else array for array in arrays]
        expected = [reference(*exact)]
        grad = np.asarray(rng.standard_normal(expected[0].shape), dtype)
        for i in range(differentiable):
            loss = lambda x, i=i: np.sum(grad * reference(*exact[:i], x, *exact[i + 1 :]))  # noqa: E731
            expected.append(finite_differences(loss, exact[i]))

        def build(grad, *tensors):
            back = getattr(nn, f"{name}_gradient")(grad, *tensors, *options)
            return getattr(nn, name)(*tensors, *options), *(back if isinstance(back, tuple) else [back])

        for got, wanted in zip(on_tiles(build, grad, *arrays), expected, strict=True):
            assert (got.dtype, got.shape) == (dtype, wanted.shape)
            assert_allclose(got, wanted, rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype])

    return compare


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": special.expit,
    "hard_sigmoid": lambda x: np.interp(x, (-2.5, 2.5), (0, 1)),
    "tanh": np.tanh,
    "swish": lambda x: x * special.expit(x),
    "gelu": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "gelu_erf": lambda x: x * special.ndtr(x),
}


@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_activations(check, on_tiles, rng, kind):
    x = np.append(3 * rng.standard_normal(33), [-300, 300]).reshape(5, 7)
    check(on_tiles, "activation", ACTIVATIONS[kind], [x], kind)


def test_float16_activation(check, on_two_ipus, rng):
    check(on_two_ipus, "activation", ACTIVATIONS["gelu"], [40 * rng.standard_normal(31)], "gelu", dtype=np.float16)


@pytest.mark.parametrize(("name", "axis", "dtype"), [("softmax", -1, np.float32), ("log_softmax", 1, np.float16)])
def test_softmax(check, on_any, rng, name, axis, dtype):
    x = rng.standard_normal((3, 5, 7)) + 500
    check(on_any, name, lambda x: getattr(special, name)(x, axis), [x], axis, dtype=dtype)


def test_cross_entropy(check, on_tiles, rng):
    logits, labels = rng.standard_normal((2, 3, 7)), np.int32([[0, 6, -1], [2, 2, 5]])
    soft = lambda x, p: -(p * special.log_softmax(x, -1)).sum(-1)  # noqa: E731
    check(on_tiles, "cross_entropy", lambda x, labels: soft(x, np.eye(8, 7)[labels]), [logits, labels])
    check(on_tiles, "cross_entropy", soft, [logits, rng.random((2, 3, 7))])


def test_a_class_can_be_masked_out(on_two_ipus):
    logits = np.float32([[0, -np.inf, 0]])
    loss, grad = on_two_ipus(lambda x: (nn.cross_entropy(x, [2]), nn.cross_entropy_gradient(1, x, [2])), logits)
    assert_allclose(loss, [math.log(2)], 1e-6)
    assert_array_equal(grad, [[0.5, 0, -0.5]])


def test_squared_loss(check, on_tiles, rng):
    check(on_tiles, "squared_loss", lambda x, t: (x - t) ** 2 / 2, rng.standard_normal((2, 5, 3)), dtype=np.float64)


def whitened(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


NORMS = {
    "batch_norm": (lambda x: whitened(x, (0, 1, 2)), (), np.float32),
    "layer_norm": (lambda x: whitened(x, -1), (), np.float16),
    "group_norm": (
        lambda x: np.concatenate([whitened(g, (1, 2, 3)) for g in np.split(x, 2, -1)], -1),
        (2,),
        np.float32,
    ),
}


@pytest.mark.parametrize("name", NORMS)
def test_norms(check, on_tiles, rng, name):
    whiten, options, dtype = NORMS[name]
    arrays = [rng.standard_normal((3, 2, 3, 6)) + 5, *rng.standard_normal((2, 6))]
    check(on_tiles, name, lambda x, a, b: whiten(x) * a + b, arrays, *options, dtype=dtype, differentiable=3)


def test_batch_norm_for_inference(on_two_ipus, rng):
    def build(seen, x, scale):
        return nn.batch_norm(x, scale, -scale, 0.1, statistics=nn.batch_statistics(seen))

    seen, x, scale = (np.float32(rng.standard_normal(shape)) for shape in ((11, 3), (2, 3), 3))
    expected = (x - seen.mean(0)) / np.sqrt(seen.var(0) + 0.1) * scale - scale
    assert_allclose(on_two_ipus(build, seen, x, scale), expected, atol=1e-5)


def pooled(x, reduce, window, stride, margins):
    axes = tuple(range(1, x.ndim - 1))
    windows = sliding_window_view(np.pad(x, ((0, 0), *margins, (0, 0)), constant_values=np.nan), window, axes)
    return reduce(windows[(slice(None), *(slice(None, None, s) for s in stride))], tuple(range(x.ndim, windows.ndim)))


@pytest.mark.parametrize("name", ["max_pool", "average_pool"])
@pytest.mark.parametrize(
    ("shape", "options", "meaning", "dtype"),
    [
        ((2, 5, 7, 3), (2,), ((2, 2), (2, 2), ((0, 0), (0, 0))), np.float32),
        ((1, 6, 5, 3), ((3, 2), (2, 1), "same"), ((3, 2), (2, 1), ((0, 1), (0, 1))), np.float32),
        ((1, 4, 23), (4, 3, [(2, 1)]), ((4,), (3,), ((2, 1),)), np.float16),
    ],
)
def test_pooling(check, on_tiles, rng, name, shape, options, meaning, dtype):
    x = rng.permutation(math.prod(shape)).reshape(shape) / 64 - 4
    reduce = np.nanmax if name == "max_pool" else np.nanmean
    check(on_tiles, name, lambda x: pooled(x, reduce, *meaning), [x], *options, dtype=dtype)


def test_max_pool_with_ties_and_nan(on_any):
    def build(x):
        return nn.max_pool(x[1:], 2), nn.max_pool_gradient(1, x[1:], 2)

    y, dx = on_any(build, np.float32([[0] * 6, [3, 3, 1, np.nan, -np.inf, -np.inf]])[..., None])
    assert_array_equal(y.ravel(), [3, np.nan, -np.inf])
    assert_array_equal(dx.ravel(), [1, 0, 0, 1, 1, 0])


def test_lstm(on_tiles, rng):
    shapes = (4, 3, 7), (7, 20), (5, 20), 20, (3, 5), (3, 5)
    x, W, U, bias, h, c = arrays = [np.float32(rng.standard_normal(shape) / 2) for shape in shapes]

    def build(x, W, U, bias, h, c):
        outputs, state = nn.lstm(x, W, U, bias, (h, c))
        return outputs, *state

    history = []
    for step in x:
        i, f, g, o = np.split(step @ W + h @ U + bias, 4, 1)
        c = special.expit(f) * c + special.expit(i) * np.tanh(g)
        history.append(h := special.expit(o) * np.tanh(c))
    for got, wanted in zip(on_tiles(build, *arrays), (history, h, c), strict=True):
        assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_gru(on_two_ipus, rng, dtype):
    x, W, U, a, b = arrays = [dtype(rng.standard_normal(s) / 2) for s in ((5, 2, 3), (3, 21), (7, 21), 21, 21)]
    h, history = np.zeros((2, 7)), []
    for step in x.astype(float):
        fresh, old = np.split(step @ W + a, 3, 1), np.split(h @ U + b, 3, 1)
        r, z = special.expit(fresh[0] + old[0]), special.expit(fresh[1] + old[1])
        history.append(h := (1 - z) * np.tanh(fresh[2] + r * old[2]) + z * h)
    outputs, last = on_two_ipus(lambda x, W, U, a, b: nn.gru(x, W, U, a, hidden_bias=b), *arrays)
    assert outputs.dtype == dtype
    assert_allclose(outputs, history, atol=TOLERANCE[dtype])
    assert_array_equal(last, outputs[-1])
