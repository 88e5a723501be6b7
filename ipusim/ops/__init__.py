"""Op libraries in the manner of PopLibs, BLAS and portDNN, written in the public DSLs. See docs/ops.md."""

from ipusim.ops.conv.functions import convolution, convolution_filter_gradient, convolution_input_gradient
from ipusim.ops.conv.problem import ConvolutionProblem, select_convolution
from ipusim.ops.linalg.planner import MatmulPlan, plan_matmul
from ipusim.ops.linalg.products import matmul

__all__ = [
    "ConvolutionProblem",
    "MatmulPlan",
    "convolution",
    "convolution_filter_gradient",
    "convolution_input_gradient",
    "matmul",
    "plan_matmul",
    "select_convolution",
]
