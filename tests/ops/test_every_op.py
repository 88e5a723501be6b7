"""What holds for all the ops: both backends agree, no codelet has a bug that the checks find, and misuse is refused."""

import numpy as np
import pytest
from harness import run_both

import ipusim as ipu
from ipusim import ops
from ipusim.ops import floats, nn, sparse
from ipusim.ops.random import Generator


def test_the_backends_agree_and_the_checks_find_nothing(on_two_ipus, rng):
    A = np.kron(np.eye(2), rng.random((4, 4)))
    with on_two_ipus.program() as program:
        image, row = (ipu.tensor(rng.standard_normal(shape, np.float32)) for shape in ((1, 3, 3, 11), 70))
        indices, generator = ipu.tensor(rng.integers(0, 70, 40, np.int32)), Generator(1)
        ops.scatter(row, indices, ops.gather(row, indices), op="add")
        ops.dynamic_update(image, ops.dynamic_slice(image, 1, 2, 1), 0, 1)
        dynamic = [sparse.DynamicMatrix(f"S{block}", A.shape, 32, block) for block in (1, 4)]
        matrices = *dynamic, sparse.StaticMatrix(A), sparse.StaticMatrix(A, 4)
        results = [
            ops.sort(row),
            ops.top_k(row, 3)[1],
            ops.histogram(row, 4, (-1, 1)),
            nn.max_pool_gradient(nn.max_pool(image, 2, 1), image, 2, 1),
            nn.average_pool_gradient(nn.average_pool(image, 2), image, 2),
            floats.quantize(generator.normal(9), floats.FP8_152, generator),
            *(sparse.matmul(matrix, row[:24].reshape(8, 3)) for matrix in matrices),
        ]
        for number, value in enumerate(results):
            ipu.output(str(number), value)
    inputs = dynamic[0].inputs(A) | dynamic[1].inputs(A)
    np.testing.assert_equal(ipu.run(program, inputs, checks=True).outputs, run_both(program, inputs).outputs)


@pytest.mark.parametrize(
    "op",
    [
        lambda x: ops.sort(x.ravel()),
        lambda x: ops.gather(x, ops.iota(64) * 3),
        lambda x: ops.histogram(x, 9, (0, 1)),
        lambda x: nn.max_pool(x.reshape(1, 16, 16, -1), 3, 2),
        lambda x: sparse.matmul(sparse.StaticMatrix(np.eye(256)), x),
    ],
)
def test_more_tiles_share_the_work_and_the_memory(op):
    def cost(tiles):
        with ipu.Program(tiles) as program:
            ipu.output("y", op(ipu.tensor(np.random.default_rng(0).random((256, 128), np.float32))))
        result = ipu.run(program)
        return np.array([result.cycles, result.peak_tile_bytes])

    assert np.all(cost(32) < cost(2) / 3)


MISUSES = {
    "gather needs integers as its indices": lambda x: ops.gather(x, x),
    "out of range for an axis of length 4": lambda x: ops.gather(x, [4]),
    "has no axis 2": lambda x: ops.sort(x, 2),
    "scatter has no op 'mean'": lambda x: ops.scatter(x, [0], 1, op="mean"),
    r"values of shape \(2, 6\)": lambda x: ops.scatter(x, [0, 1], x),
    "writes its first argument": lambda x: ops.scatter(np.zeros(3), [0], 1),
    "outside 0 to 2": lambda x: ops.dynamic_slice(x, 3, 2),
    "one start and one size for each": lambda x: ops.dynamic_slice(x, (0, 0), (1, 1)),
    "an update with the 2 axes": lambda x: ops.dynamic_update(x, x[0], 0),
    r"an update of shape \(1, 6\)": lambda x: ops.dynamic_update(x, [[1]], 0),
    "cannot add floating-point values": lambda x: ops.scatter(x.astype(int), [0], 0.5, op="add"),
    "k to be a whole number, from 0 to 6": lambda x: ops.top_k(x, 7),
    "none negative": lambda x: ops.pad(x, -1),
    "does not fit in int8": lambda x: ops.iota(200, ipu.int8),
    "gives float32, which does not fit": lambda x: ops.scaled_add(x.astype(int), x),
    "a number and range=": lambda x: ops.histogram(x, 5),
    "increase monotonically": lambda x: ops.histogram(x, [1, 0]),
    "there is no IPU 2": lambda x: ops.copy_to_ipu(x, 2),
    "has no kind 'elu'": lambda x: nn.activation(x, "elu"),
    "needs floating-point values": lambda x: nn.softmax(x.astype(int)),
    r"labels of shape \(4,\)": lambda x: nn.cross_entropy(x, [0, 1]),
    "one entry for each channel": lambda x: nn.layer_norm(x, x[:, 0], x[0]),
    "into 4 equal groups": lambda x: nn.group_norm(x, x[0], x[0], 4),
    r"the window spans \[5\], more than the padded input": lambda x: nn.max_pool(x[None], 5),
    "less than the window": lambda x: nn.average_pool(x[None], 2, padding=2),
    r"hidden_weights of shape \(4, 16\)": lambda x: nn.lstm(x[None], x, x),
    "low below high": lambda x: Generator().uniform(3, 1, 1.0001, ipu.float16),
    "probability from 0 to 1": lambda x: Generator().bernoulli(3, 1.5),
    "a rate from 0": lambda x: Generator().dropout(x, 1),
    "makes floating-point numbers": lambda x: Generator().normal(3, dtype=ipu.int32),
    "a std that is not negative": lambda x: Generator().normal(3, std=-1),
    "has no rounding 'stochastic'": lambda x: floats.encode(x, floats.FP8_143, "stochastic"),
    "rounds float16 or float32": lambda x: floats.encode(x.astype(ipu.float64), floats.BFLOAT16),
    "whole 4 x 4 blocks": lambda x: sparse.StaticMatrix(np.eye(6), 4),
    "needs real values": lambda x: sparse.StaticMatrix(1j * np.eye(6)),
    r"shape \(6, 6\) by shape \(4, 6\)": lambda x: sparse.matmul(sparse.StaticMatrix(np.eye(6)), x),
    r"the state \(h, c\), as a pair": lambda x: nn.lstm(x[None], x.T, x[:1, :4], state=x[:, :1]),
    r"the statistics \(mean, variance\)": lambda x: nn.batch_norm(x, x[0], x[0], statistics=x[0]),
    "not an array of numbers": lambda x: nn.squared_loss(x, [[1, 2], [3]]),
    "normal: An IPU has no type 'flaot32'": lambda x: Generator().normal(3, dtype="flaot32"),
    "one dense operand": lambda x: sparse.matmul(x, x),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_refused_at_the_users_line(on_two_ipus, message):
    with on_two_ipus.program(), pytest.raises(ipu.TraceError, match=rf"test_every_op.py:\d+: .*{message}"):
        MISUSES[message](ipu.zeros((4, 6)))


def test_arrays_are_placed_like_tensors(on_two_ipus):
    with on_two_ipus.program():
        assert ops.tile_imbalance(np.ones(16)) == 0
        assert ops.copy_to_ipu(np.ones(16), 1).owners().min() == 4


@pytest.mark.ray
def test_the_group_count_changes_nothing(on_two_ipus):
    with on_two_ipus.program() as program:
        generator = Generator(4)
        a, image, filters = (generator.normal(shape) for shape in ((37, 21), (2, 6, 5, 4), (3, 3, 4, 3)))
        results = [
            a,
            generator.uniform(()),
            ops.matmul(a.T, a, plan=ops.MatmulPlan((1, 2, 1, 4), passes=2)),
            *(ops.convolution(image, filters, algorithm=name) for name in ("direct", "im2col", "winograd")),
            ops.blas.trsm(ops.cholesky(ops.blas.syrk(a.T), lower=False, block=8), a.T),
            *ops.lu(a, block=8),
            ops.gather(a, ops.argsort(a[:, 0])),
        ]
        for number, value in enumerate(results):
            ipu.output(str(number), value)
    one, two = ipu.run(program, runtime="inline"), ipu.run(program, groups=2)
    assert (one.groups, two.groups) == (1, 2) and one.cycles == two.cycles
    assert all(np.isfinite(value).all() for value in one.outputs.values())
    np.testing.assert_equal(one.outputs, two.outputs)


def test_a_format_is_checked():
    with pytest.raises(ipu.InputError, match="exponent must be a whole number from 2 to 8"):
        floats.Format(11, 4)
