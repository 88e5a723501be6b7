"""A preconditioner of your own whose set-up runs on the host: a sparse approximate inverse.

Run this file, or give it to the command line with --plugin approximate_inverse.py.
"""

import numpy as np
from scipy import sparse

from ipusim.solvers import Matrix, Poisson, Solver, register_solver, solve


def approximate_inverse(A):
    """The M with the pattern of A that brings M A nearest to the identity, by least squares for each row."""
    values = []
    for row in range(A.shape[0]):
        neighbours = A[A.indices[A.indptr[row] : A.indptr[row + 1]]]
        reached = np.unique(neighbours.indices)
        values.append(np.linalg.lstsq(neighbours[:, reached].toarray().T, (reached == row).astype(float))[0])
    return sparse.csr_array((np.concatenate(values), A.indices, A.indptr), A.shape)


@register_solver("SPAI")
class SparseApproximateInverse(Solver):
    needs_entries = True

    def setup(self):
        self.context.did_on_host("approximate inverse")
        self.M = Matrix.from_host(approximate_inverse(self.A.to_host()), like=self.A, name="approximate inverse")

    def updates(self):
        """Called when A has new values."""
        yield from self.M.reload(approximate_inverse(self.A.to_host()))

    def solve(self, x, b, from_zero):
        x[...] = self.M @ b if from_zero else x + self.M @ self.A.residual(x, b)


CONFIG = {"extends": "mpir", "innerSolver": {"preconditioner": {"type": "SPAI"}}}

if __name__ == "__main__":
    A = Poisson(10, 10, 10)
    planted = np.random.default_rng(0).standard_normal(A.shape[0])
    result = solve(A, A @ planted, CONFIG, tiles=8)
    print(result.message)
    print(f"Largest error: {np.abs(result.x - planted).max():.1e}")
