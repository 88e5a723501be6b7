"""The lowest eigenpairs of K v = lambda M v, by inverse iteration on a block of vectors (subspace iteration)."""

import numpy as np
from scipy import linalg, sparse

import ipusim as ipu
from ipusim.solvers import Matrix, make_solver


def membrane(across, along):
    """The stiffness and mass matrices of bilinear elements on a clamped rectangle."""

    def line(nodes):
        stiffness = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(nodes, nodes))
        return stiffness, sparse.diags_array([1.0, 4, 1], offsets=[-1, 0, 1], shape=(nodes, nodes)) / 6

    (K1, M1), (K2, M2) = line(across), line(along)
    return sparse.kron(K1, M2) + sparse.kron(M1, K2), sparse.kron(M1, M2)


def lowest(stiffness, mass, wanted=3, block=6, tiles=4, **options):
    """The block is larger than the number of pairs that are wanted, which makes those converge faster."""
    with ipu.Program(tiles) as program:
        K = Matrix.from_host(stiffness)
        M = Matrix.from_host(mass, like=K)
        solver = make_solver(K, "mpir-cg", rtol=1e-6)
        V = K.distribute(np.random.default_rng(0).standard_normal((K.rows, block)))
        values = ipu.zeros(block, mapping=ipu.replicated())
        rotation = ipu.zeros((block, block), mapping=ipu.replicated())
        change = ipu.scalar(1.0)
        with ipu.while_(lambda: change > 1e-6):
            loads = M @ V
            W = solver(loads)  # All columns at once
            before = values.copy()
            # Only this 6 x 6 problem goes to the host.
            ipu.callback(linalg.eigh, W.T @ loads, W.T @ (M @ W), into=[values, rotation])
            V[...] = W @ rotation
            change[...] = np.abs(1 - before / values)[:wanted].max()
        ipu.output("values", values[:wanted])
        ipu.output("vectors", K.collect(V)[:, :wanted])
    return ipu.run(program, **options)


if __name__ == "__main__":
    print("Lowest eigenvalues:", lowest(*membrane(20, 32))["values"])
