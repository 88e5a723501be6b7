"""The tensor DSL, which is traced, and the code DSL, which is compiled from Python source."""

from ipusim.dsl.algebra import concatenate, copy_blocks, cross, dot, norm, stack
from ipusim.dsl.code import (
    In,
    InOut,
    Out,
    codelet,
    local,
    matrix_multiply,
    tile_id,
    worker_count,
    worker_id,
    worker_range,
    workers,
)
from ipusim.dsl.control import clock, else_, function, if_, repeat, stage, while_
from ipusim.dsl.creation import (
    arange,
    empty,
    empty_like,
    full,
    full_like,
    host_tensor,
    input,
    linspace,
    ones,
    ones_like,
    output,
    remote_tensor,
    scalar,
    tensor,
    zeros,
    zeros_like,
)
from ipusim.dsl.host import callback, print, record
from ipusim.dsl.mappings import Mapping, by_owner, counts, intervals, linear, on_tile, replicated
from ipusim.dsl.memories import copy
from ipusim.dsl.operators import bitcast, count_leading_zeros, erf, rsqrt, sigmoid
from ipusim.dsl.program import Program, refuse
from ipusim.dsl.program import current as current_program
from ipusim.dsl.tensors import HostTensor, RemoteTensor, Tensor
from ipusim.ir.program import Source
from ipusim.ir.types import DType

bool_ = DType.BOOL
int8, int16, int32, int64 = DType.INT8, DType.INT16, DType.INT32, DType.INT64
uint8, uint16, uint32, uint64 = DType.UINT8, DType.UINT16, DType.UINT32, DType.UINT64
float16, float32, twofloat32, float64 = DType.FLOAT16, DType.FLOAT32, DType.TWOFLOAT32, DType.FLOAT64

__all__ = [
    "DType",
    "HostTensor",
    "In",
    "InOut",
    "Mapping",
    "Out",
    "Program",
    "RemoteTensor",
    "Source",
    "Tensor",
    "arange",
    "bitcast",
    "bool_",
    "by_owner",
    "callback",
    "clock",
    "codelet",
    "concatenate",
    "copy",
    "copy_blocks",
    "count_leading_zeros",
    "counts",
    "cross",
    "current_program",
    "dot",
    "else_",
    "empty",
    "empty_like",
    "erf",
    "float16",
    "float32",
    "float64",
    "full",
    "full_like",
    "function",
    "host_tensor",
    "if_",
    "input",
    "int16",
    "int32",
    "int64",
    "int8",
    "intervals",
    "linear",
    "linspace",
    "local",
    "matrix_multiply",
    "norm",
    "on_tile",
    "ones",
    "ones_like",
    "output",
    "print",
    "record",
    "refuse",
    "remote_tensor",
    "repeat",
    "replicated",
    "rsqrt",
    "scalar",
    "sigmoid",
    "stack",
    "stage",
    "tensor",
    "tile_id",
    "twofloat32",
    "uint16",
    "uint32",
    "uint64",
    "uint8",
    "while_",
    "worker_count",
    "worker_id",
    "worker_range",
    "workers",
    "zeros",
    "zeros_like",
]
