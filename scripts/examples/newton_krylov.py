"""Newton's method for Bratu's equation, -laplace(u) = strength * exp(u). The Jacobian is updated on the tiles."""

import numpy as np
from scipy import sparse

import ipusim as ipu
from ipusim.solvers import Matrix, make_solver


def laplacian(side):
    line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(line, line, format="csr")


def newton(side=40, strength=6.0, tiles=8, **options):
    source = strength / (side + 1) ** 2
    with ipu.Program(tiles) as program:
        K = Matrix.from_host(laplacian(side))
        J = Matrix.from_host(laplacian(side), like=K)
        solver = make_solver(J, {"type": "CG", "preconditioner": {"type": "ILU"}}, rtol=1e-3)
        u = K.distribute(0)
        change = ipu.scalar(1.0)
        steps = ipu.scalar(0)
        with ipu.while_(lambda: (change > 1e-5) & (steps < 20)):
            heat = source * np.exp(u)
            J.set_diagonal(K.diagonal() - heat)
            solver.setup()  # Factorise the new Jacobian
            correction = solver(heat - K @ u)
            u += correction
            change[...] = np.abs(correction).max()
            steps += 1
            ipu.record("newton", change, solver.iterations)
        ipu.output("u", K.collect(u))
    return ipu.run(program, **options)


if __name__ == "__main__":
    result = newton()
    for change, iterations in result.records["newton"]:
        print(f"u changed by {change:.1e} after {iterations} CG iterations")
    print(f"Largest value: {result['u'].max():.5f}")
