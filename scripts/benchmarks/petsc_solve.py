"""Run under mpiexec by `peers.py`: solve A x = A 1 with PETSc, and print the timings as JSON.

Arguments: a SciPy .npz matrix, the method, the preconditioner, the tolerance and the iteration limit.
"""

import json
import sys
import time

from petsc4py import PETSc
from scipy import sparse


def main(path: str, method: str, preconditioner: str, tolerance: str, iterations: str) -> None:
    whole, world = sparse.load_npz(path).tocsr(), PETSc.COMM_WORLD
    first, last = (whole.shape[0] * rank // world.size for rank in (world.rank, world.rank + 1))
    own = whole[first:last]
    A = PETSc.Mat().createAIJ([(last - first, whole.shape[0])] * 2, csr=(own.indptr, own.indices, own.data))
    x, b = A.createVecs()
    x.set(1)
    A.mult(x, b)
    x.set(0)
    solver = PETSc.KSP().create()
    solver.setOperators(A)
    solver.setType(method)
    solver.getPC().setType(preconditioner)
    # Like ipusim, judge by the residual of the system itself.
    solver.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
    solver.setTolerances(rtol=float(tolerance), atol=0, divtol=1e30, max_it=int(iterations))
    world.barrier()
    start = time.perf_counter()
    solver.setUp()
    solver.setUpOnBlocks()
    world.barrier()
    ready = time.perf_counter()
    solver.solve(b, x)
    seconds = time.perf_counter() - ready
    product = b.duplicate()
    A.mult(x, product)
    residual = (b - product).norm() / b.norm()
    if world.rank == 0:
        print(json.dumps({"setup": ready - start, "run": seconds, "iterations": solver.its, "residual": residual}))


if __name__ == "__main__":
    main(*sys.argv[1:])
