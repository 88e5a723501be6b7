"""Run under mpiexec by `whole.py`: what a PETSc user would run in place of `ipusim solve`.

Arguments: the preconditioner for CG, and then either a Poisson grid's side, or a SciPy .npz matrix and a .npy vector.
It fails unless the true relative residual is at most 1e-9.
"""

import sys

import numpy as np
from petsc4py import PETSc

TOLERANCE = 1e-9
WORLD = PETSc.COMM_WORLD


def own_rows(rows: int) -> tuple[int, int]:
    return rows * WORLD.rank // WORLD.size, rows * (WORLD.rank + 1) // WORLD.size


def poisson(side: int) -> tuple[PETSc.Mat, PETSc.Vec]:
    """Each rank makes its own rows. b is A times ones."""
    rows = np.arange(*own_rows(side**3), dtype=PETSc.IntType)
    steps = np.array([-(side**2), -side, -1, 0, 1, side, side**2], PETSc.IntType)
    z, y, x = np.unravel_index(rows, (side,) * 3)
    present = np.column_stack([z > 0, y > 0, x > 0, rows >= 0, x < side - 1, y < side - 1, z < side - 1])
    starts = np.concatenate([[0], np.cumsum(present.sum(axis=1))]).astype(PETSc.IntType)
    values = np.broadcast_to(np.where(steps == 0, 6.0, -1.0), present.shape)
    A = PETSc.Mat().createAIJ(
        [(len(rows), side**3)] * 2, csr=(starts, (rows[:, None] + steps)[present], values[present])
    )
    ones, b = A.createVecs()
    ones.set(1)
    A.mult(ones, b)
    return A, b


def stored(matrix: str, rhs: str) -> tuple[PETSc.Mat, PETSc.Vec]:
    from scipy import sparse

    whole = sparse.load_npz(matrix).tocsr()
    first, stop = own_rows(whole.shape[0])
    own = whole[first:stop]
    A = PETSc.Mat().createAIJ([(stop - first, whole.shape[0])] * 2, csr=(own.indptr, own.indices, own.data))
    b = A.createVecLeft()
    b.array[:] = np.load(rhs)[first:stop]
    return A, b


def main(preconditioner: str, *problem: str) -> None:
    A, b = poisson(int(problem[0])) if len(problem) == 1 else stored(*problem)
    solver = PETSc.KSP().create()
    solver.setOperators(A)
    solver.setType("cg")
    solver.getPC().setType(preconditioner)
    solver.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
    solver.setTolerances(rtol=0.99 * TOLERANCE, atol=0, max_it=10_000)
    x, product = A.createVecs()
    solver.solve(b, x)
    A.mult(x, product)
    if (b - product).norm() > TOLERANCE * b.norm():
        sys.exit("PETSc missed the tolerance.")


if __name__ == "__main__":
    main(*sys.argv[1:])
