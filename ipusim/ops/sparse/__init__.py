"""Products of a sparse and a dense matrix, as in popsparse. For solvers, see `ipusim.solvers`."""

from ipusim.ops.sparse.dynamic import DynamicMatrix
from ipusim.ops.sparse.products import matmul
from ipusim.ops.sparse.static import StaticMatrix

__all__ = ["DynamicMatrix", "StaticMatrix", "matmul"]
