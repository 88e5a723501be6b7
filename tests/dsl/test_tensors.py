"""Tensor expressions are evaluated twice, on NumPy arrays and on the tiles."""

import numpy as np
import pytest
from harness import assert_same_bits, evaluate, run_both

import ipusim as ipu

X = np.random.default_rng(0).integers(-9, 10, (5, 4, 3)).astype(np.float32)
MAPPINGS = {
    "linear": None,
    "split rows": ipu.linear(grain=7),
    "scattered": ipu.by_owner(np.arange(60) * 7 % 4),
    "replicated": ipu.replicated(),
}
EXPRESSIONS = """
x[1:4, ::-2, 1]; x[[4, 0, 4], :, [1, 2, 0]]; x[X > 0]; x[..., None].squeeze(); x.transpose(2, 0, 1).reshape(6, -1)
x.T.ravel(); x.swapaxes(0, 1).flatten(); np.moveaxis(x, 0, -1); np.broadcast_to(x[0], (2, 4, 3)); np.flip(x, 1)
x + x[0]; x * x[:, :1, :1]; x[:, :, :1] - x[:1, :1]; X[0, 0] - x; np.where(x > 0, x, -1); np.clip(x, -2, 3)
x.clip(max=1); np.round(x / 4); divmod(x, 4)[1]; np.concatenate([x, X, x[:, :1]], 1); np.stack([x, -x], -1)
np.hstack([x[0], x[1]]); np.vstack([x[0, 0], x[1]]); np.roll(x, 2, 0); np.take(x, [1, 1], 2); np.tile(x[0], (2, 1))
np.repeat(x, 2, 1); np.diagonal(x); np.diff(x, 2, 1); np.outer(x[0, 0], x[1]); x @ x[0, 0]; x[0, 0].dot(x[1, 1])
np.cross(x, x[0]); np.linalg.norm(x); np.linalg.norm(x, 1, 2); np.linalg.norm(x[0, 0], np.inf); x.mean((0, 1))
x.var(1, ddof=1); np.std(x); np.amax(x, 0); np.count_nonzero(x, 1).astype(np.int32); np.ones_like(x); sum(x)
np.dot(x[0], x[1].T); x.sum(0, dtype=np.float64)
"""
STATEMENTS = """
y = x + 1; x[...] = 0; x[0] = y[1]
y = x[1:3]; y *= 2
y = x[1, 2, 0]; x[1] = 0; x[0] = y
x[1:] = x[:-1]
x[:4, :, 0] = x[:4, :, 0].T
x[1:3].ravel()[5] = 77
x[::2].ravel()[5] = 77
x[[0, 3]] += x[4]
x[x < 0] = 0.5
x[x[:, 0, 0] > 0] = x.max()
np.multiply(x[0], 3, out=x[2])
x[2].fill(7)
"""


@pytest.fixture(params=MAPPINGS)
def mapping(request):
    return MAPPINGS[request.param]


def test_expressions_match_numpy(mapping):
    texts = EXPRESSIONS.strip().replace("\n", "; ").split("; ")

    def values(x):
        return [eval(text, {"x": x, "X": X, "np": np}) for text in texts]

    found = evaluate(lambda: values(ipu.tensor(X, mapping=mapping)))
    for text, actual, expected in zip(texts, found, values(X), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, err_msg=text, strict=True)


def test_writes_keep_numpys_meaning_although_steps_are_fused(mapping):
    texts = STATEMENTS.strip().splitlines()

    def after(text, x):
        exec(text, {"x": x, "np": np})
        return x

    found = evaluate(lambda: [after(text, ipu.tensor(X, mapping=mapping)) for text in texts])
    for text, actual in zip(texts, found, strict=True):
        assert_same_bits(actual, after(text, X.copy()), text)


@pytest.mark.parametrize("key", ["i", ":, i", "..., i", "1:, i, 0", "i, j", "j, None, ..., i", "2, i, j"])
def test_a_scalar_tensor_is_an_index(key, mapping):
    data = np.where(X == 0, -0.0, np.where(X == 1, np.nan, np.where(X == 2, -np.inf, X)))

    def use(x, i, j):
        names = {"x": x, "i": i, "j": j}
        exec(f"before = x[{key}].copy(); x[{key}] *= 3", names)
        return names["before"], x

    found = evaluate(lambda: use(ipu.tensor(data, mapping=mapping), ipu.scalar(-2), ipu.tensor([2], "uint8")[0]))
    for actual, expected in zip(found, use(data.copy(), -2, 2), strict=True):
        assert_same_bits(actual, expected)


def test_a_replicated_tensor_takes_a_spread_value_at_a_spread_index():
    def build():
        x, j = ipu.zeros((3, 8), mapping=ipu.replicated()), ipu.arange(8)[6] - 5
        x[j] = ipu.arange(8.0)
        x.T[j + 1, ::2] = ipu.arange(8.0)[6:]
        return x

    expected = np.zeros((3, 8), np.float32)
    expected[1], expected[::2, 2] = np.arange(8), [6, 7]
    assert_same_bits(evaluate(build), expected)


def test_a_loop_counter_fills_an_empty_tensor(mapping):
    with ipu.Program(4) as program:
        x = ipu.empty(X.shape, mapping=mapping)
        with ipu.repeat(5) as i:
            x[i] = i * i
        ipu.output("x", x[:, 1, 2])
    assert ipu.run(program, checks=True)["x"].tolist() == [0, 1, 4, 9, 16]


@pytest.mark.parametrize("index", [5, -6, 2**32])
def test_a_run_time_index_out_of_range_names_the_line(index, backend):
    with ipu.Program(4) as program:
        ipu.tensor(X, name="x")[ipu.scalar(index)]
    with pytest.raises(ipu.CodeletError, match=r"test_tensors.py:\d+ is out of range for axis 0 of 'x'"):
        ipu.run(program, backend=backend)


@pytest.mark.parametrize(
    ("mapping", "shape", "owners"),
    [
        (None, 6, [0, 0, 1, 1, 2, 3]),
        (None, (2, 2), [[0, 0], [1, 1]]),
        (ipu.linear([3, 1], grain=2), 5, [1, 1, 1, 1, 3]),
        (ipu.on_tile(2), 2, [2, 2]),
        (ipu.counts([1, 0, 2]), (3, 1), [[0], [2], [2]]),
        (ipu.intervals([(3, 0, 2), (0, 3, 4), (1, 2, 3)]), 4, [3, 3, 1, 0]),
        (ipu.by_owner([2, 0]), (2, 2), [[2, 2], [0, 0]]),
    ],
)
def test_mappings_place_each_element(mapping, shape, owners):
    with ipu.Program(4):
        x = ipu.zeros(shape, mapping=mapping)
        assert x.owners().tolist() == (x + 1).owners().tolist() == owners
        assert x[::-1].owners().tolist() == owners[::-1]


def test_a_chain_of_operators_is_one_superstep_and_stores_no_intermediate():
    def cost(operators):
        with ipu.Program(1) as program:
            y = ipu.input("x", 10_000)
            for _ in range(operators):
                y = y * 0.5 + 1
            ipu.output("y", y)
        return ipu.run(program, {"x": np.ones(10_000)})

    short, long = cost(1), cost(20)
    assert short.supersteps == long.supersteps == 1
    assert long.peak_tile_bytes - short.peak_tile_bytes < 1000


def test_a_tensor_gives_its_memory_back_after_its_last_use():
    def build(keep):
        with ipu.Program(2) as program:
            versions = [ipu.zeros(80_000, name="large")]
            for _ in range(8):
                versions.append(np.roll(versions[-1], 1))
            for number, version in enumerate(versions if keep else versions[-1:]):
                ipu.output(str(number), version)
        return program

    assert ipu.run(build(False)).peak_tile_bytes < 638_976
    with pytest.raises(ipu.DoesNotFitError, match=r"(?s)tile [01] needs [\d,]+ bytes.*160,000 .*test_tensors.py:\d+"):
        ipu.run(build(True))


def test_an_output_takes_no_memory_of_its_own():
    with ipu.Program(1) as program:
        x = ipu.ones(150_000)
        x += 1
        ipu.output("x", x)
    assert (ipu.run(program)["x"] == 2).all()


def test_an_output_keeps_the_value_from_its_line():
    with ipu.Program(2) as program:
        x = ipu.ones(2)
        ipu.output("first", x)
        with ipu.repeat(2):
            ipu.function(lambda: x.fill(x * 3))()
        ipu.output("second", x)
        ipu.output("reshaped", x.reshape(1, 2))
    found = {name: value.tolist() for name, value in run_both(program).outputs.items()}
    assert found == {"first": [1, 1], "second": [9, 9], "reshaped": [[9, 9]]}


def test_later_changes_to_an_array_do_not_reach_the_program():
    def build():
        data = np.ones(4, np.float32)
        x = ipu.tensor(data) + data
        data[:] = 5
        return x

    assert evaluate(build).tolist() == [2] * 4


def test_types_work_as_numpys_do():
    assert ipu.float32 == np.float32 == ipu.DType("float32") == "float32" and ipu.twofloat32 != np.float64
    assert np.zeros(2, ipu.int16).dtype == np.int16
    assert_same_bits(ipu.float16(0.1), np.float16(0.1))
    assert_same_bits(ipu.int8([1, 2]), np.int8([1, 2]))
    converted, counted = evaluate(lambda: [ipu.int32(ipu.tensor([1.5, -2.5])), ipu.arange(1, 2, 0.5)])
    assert_same_bits(converted, np.int32([1, -2]))
    assert_same_bits(counted, np.float32([1, 1.5]))


def test_differences_of_booleans_are_booleans():
    flags = np.array([True, False, False, True])
    np.testing.assert_array_equal(evaluate(lambda: np.diff(ipu.tensor(flags)), 2), np.diff(flags), strict=True)
