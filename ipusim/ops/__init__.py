"""Op libraries in the manner of PopLibs, BLAS and portDNN, written in the public DSLs. See docs/ops.md."""

from ipusim.ops.linalg.planner import MatmulPlan, plan_matmul
from ipusim.ops.linalg.products import matmul

__all__ = [
    "MatmulPlan",
    "matmul",
    "plan_matmul",
]
