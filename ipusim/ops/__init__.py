"""Op libraries in the manner of PopLibs, BLAS and portDNN, written in the public DSLs. See docs/ops.md."""

from ipusim.ops import blas, floats, nn, random, sparse
from ipusim.ops.building import iota, one_hot, pad, scaled_add
from ipusim.ops.conv.functions import convolution, convolution_filter_gradient, convolution_input_gradient
from ipusim.ops.conv.problem import ConvolutionProblem, select_convolution
from ipusim.ops.counting import histogram
from ipusim.ops.grouping import bincount, reduce_by_group
from ipusim.ops.indexing import dynamic_slice, dynamic_update, gather, scatter, sliceable
from ipusim.ops.linalg.elimination import lu
from ipusim.ops.linalg.planner import MatmulPlan, plan_matmul
from ipusim.ops.linalg.products import matmul
from ipusim.ops.linalg.reflections import qr
from ipusim.ops.linalg.solving import solve
from ipusim.ops.linalg.triangular import cholesky, triangular_solve
from ipusim.ops.placement import copy_to_ipu, map_linearly, tile_imbalance
from ipusim.ops.scans import cumprod, cumsum
from ipusim.ops.sorting import argmax, argmin, argsort, sort, sort_by_key, top_k

__all__ = [
    "ConvolutionProblem",
    "MatmulPlan",
    "argmax",
    "argmin",
    "argsort",
    "bincount",
    "blas",
    "cholesky",
    "convolution",
    "convolution_filter_gradient",
    "convolution_input_gradient",
    "copy_to_ipu",
    "cumprod",
    "cumsum",
    "dynamic_slice",
    "dynamic_update",
    "floats",
    "gather",
    "histogram",
    "iota",
    "lu",
    "map_linearly",
    "matmul",
    "nn",
    "one_hot",
    "pad",
    "plan_matmul",
    "qr",
    "random",
    "reduce_by_group",
    "scaled_add",
    "scatter",
    "select_convolution",
    "sliceable",
    "solve",
    "sort",
    "sort_by_key",
    "sparse",
    "tile_imbalance",
    "top_k",
    "triangular_solve",
]
