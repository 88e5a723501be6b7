"""A ragged list or an unknown type, in any argument of any function, is diagnosed with the user's line."""

import inspect
import operator
import re

import numpy as np
import pytest

import ipusim as ipu
from ipusim import ops
from ipusim.ops import blas, floats, nn, sparse
from ipusim.ops.blas.dispatch import routine_names
from ipusim.ops.random import Generator

RAGGED = [[1, 2], [3]]
VECTOR, MATRIX, IMAGE, FILTERS = np.ones(2, "f"), np.eye(2, dtype="f"), np.ones((1, 2, 2), "f"), np.ones((1, 2, 2), "f")


def square():
    return ipu.tensor(MATRIX)


def calls():
    """Functions, each with arguments that it accepts."""
    x, v, image, random = square(), ipu.tensor(VECTOR), ipu.tensor(IMAGE), Generator()
    for function in (ops.argmax, ops.argsort, ops.sort, ops.cholesky, ops.lu, ops.qr, ops.tile_imbalance, nn.softmax):
        yield function, x
    for function in (ops.matmul, ops.triangular_solve, ops.scaled_add, nn.squared_loss, nn.softmax_gradient):
        yield function, x, x
    for function in (ipu.zeros, ipu.empty, ops.iota, ops.sliceable, ops.map_linearly, random.bits, random.normal):
        yield function, 2
    for function in (ipu.tensor, ipu.host_tensor, ipu.remote_tensor, sparse.StaticMatrix):
        yield function, MATRIX
    yield from [
        (ipu.full, 2, 1),
        (ipu.full_like, v, 1),
        (ipu.scalar, 1),
        (ipu.dot, v, v),
        (ipu.by_owner, [0]),
        (ipu.counts, [1]),
        (ipu.copy_blocks, v, v.copy(), [0], [0], [1]),
        (ops.gather, x, [0]),
        (ops.scatter, x, [0], 1),
        (ops.dynamic_slice, x, 0, 1),
        (ops.dynamic_update, x, x, 0),
        (ops.histogram, x, 2, (0, 1)),
        (ops.one_hot, [0], 2),
        (ops.cumsum, x),
        (ops.solve, x, v),
        (ops.reduce_by_group, x, [0, 0], 1),
        (ops.bincount, [0, 0], v, 1),
        (ipu.linspace, 0, 1, 2),
        (ops.pad, x, 1),
        (ops.top_k, x, 1),
        (ops.sort_by_key, v, v),
        (ops.plan_matmul, 2, 2, 2),
        (ops.convolution, image, FILTERS),
        (nn.max_pool, image, 1),
        (nn.average_pool_gradient, image, image, 1),
        (nn.batch_norm, x, v, v),
        (nn.group_norm, x, v, v, 1),
        (nn.cross_entropy, x, [0, 1]),
        (nn.gru, image, np.ones((2, 3), "f"), np.ones((1, 3), "f")),
        (floats.quantize, v, floats.BFLOAT16),
        (sparse.matmul, sparse.StaticMatrix(MATRIX), v),
        (random.uniform, 2),
        (random.integers, 2, 0, 2),
        (random.bernoulli, 2, 0.5),
        (random.dropout, v, 0.5),
    ]


def complaint(function, *args, **options):
    """What is wrong with the way that a call fails, if anything."""
    try:
        function(*args, **options)
    except ipu.TraceError as error:
        return None if re.match(r".*test_bad_arguments.py:\d+: ", str(error)) else f"no line: {error}"
    except Exception as error:
        return repr(error)
    return "accepted"


# These take no numbers: flags, names and objects.
_OTHER = set(
    "keepdims descending lower left unit_diagonal wrap largest accumulate saturate transposed transpose persistent "
    "endpoint halo name mapping like source target".split()
)


def test_every_argument_of_the_ops_and_of_the_tensor_makers():
    found = {}
    with ipu.Program(2):
        for function, *args in calls():
            signature = inspect.signature(function)
            given = signature.bind(*args).arguments
            function(**given)
            for name in signature.parameters.keys() - _OTHER:
                bad = "u1" if name in ("dtype", "partials") else RAGGED
                found[function.__name__, name] = complaint(function, **given | {name: bad})
    assert len(found) > 150
    assert {call: text for call, text in found.items() if text} == {}


@pytest.mark.parametrize("device", ["host", "ipu"])
def test_every_operand_of_blas(device):
    for name in routine_names():
        routine = getattr(blas, name)
        required = [p.name for p in inspect.signature(routine).parameters.values() if p.default is p.empty]
        assert complaint(routine, **dict.fromkeys(required, RAGGED), device=device) is None, name
    assert complaint(blas.axpy, RAGGED, VECTOR, VECTOR, device=device) is None
    assert complaint(blas.gemm, MATRIX, MATRIX, c=RAGGED, device=device) is None


def test_the_operators_and_methods_of_a_tensor():
    with ipu.Program(2):
        x = square()
        for function in (operator.add, operator.matmul, operator.getitem, np.dot, np.cross, np.outer, np.take):
            assert complaint(function, x, RAGGED) is None, function
        for join in (np.concatenate, np.stack, np.hstack, np.vstack):
            assert complaint(join, [RAGGED, x]) is None, join
        for key in (..., 0, [0], x > 0, ipu.scalar(0)):
            assert complaint(operator.setitem, x, key, RAGGED) is None, key
        for method in (x.astype, x.view, lambda dtype: x.sum(dtype=dtype), lambda dtype: ipu.input("a", 2, dtype)):
            assert complaint(method, "u1") is None


@pytest.mark.parametrize("dtype", [ipu.float32, ipu.twofloat32, ipu.int8])
def test_a_type_that_is_called_to_convert(dtype):
    with ipu.Program(2):
        for value in (RAGGED, [square(), square()], ["one"], "one", None, 10**400):
            assert complaint(dtype, value) is None, value
    with pytest.raises(ipu.TraceError, match="rows differ in length"):
        dtype(RAGGED)


def test_the_message_says_what_to_change():
    with ipu.Program(2):
        with pytest.raises(ipu.TraceError, match=r"rows differ in length: \[\[1, 2\], \[3\]\]"):
            ipu.tensor(RAGGED)
        with pytest.raises(ipu.TraceError, match="no type 'u1'. Write 'uint8'"):
            ipu.zeros(2, "u1")
