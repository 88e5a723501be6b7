"""Implicit steps of the heat equation, (M + dt K) u_new = M u, with the solver inside the program's own loop."""

import numpy as np
from scipy import sparse

import ipusim as ipu
from ipusim.solvers import Matrix, make_solver


def plate(side):
    """The stiffness and mass matrices of bilinear elements on a unit square whose edges are kept at zero."""
    width = 1 / (side + 1)
    stiffness = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side)) / width
    mass = sparse.diags_array([1.0, 4, 1], offsets=[-1, 0, 1], shape=(side, side)) * width / 6
    return sparse.kron(stiffness, mass) + sparse.kron(mass, stiffness), sparse.kron(mass, mass)


def hot_spot(side):
    x, y = np.meshgrid(*[np.linspace(0, 1, side + 2)[1:-1]] * 2)
    return np.exp(-50 * ((x - 0.4) ** 2 + (y - 0.5) ** 2)).ravel()


def simulate(stiffness, mass, start, steps=50, dt=1e-4, tiles=16, **options):
    with ipu.Program(tiles) as program:
        A = Matrix.from_host(mass + dt * stiffness)
        M = Matrix.from_host(mass, like=A)
        step = make_solver(A, "mpir-cg")  # The factorisation is traced here, so it runs once
        u = A.distribute(start)
        all_converged = ipu.scalar(True)
        with ipu.repeat(steps):
            u[...] = step(M @ u, x0=u)
            all_converged &= step.converged
        ipu.output("u", A.collect(u))
        ipu.output("converged", all_converged)
    return ipu.run(program, **options)


if __name__ == "__main__":
    result = simulate(*plate(64), hot_spot(64))
    print(f"Hottest point after 50 steps: {result['u'].max():.4f}. All converged: {result['converged']}")
    print(f"{result.device_seconds * 1e3:.1f} ms modelled")
