"""CG on a five-point stencil that is a function, with no matrix stored anywhere."""

import numpy as np

import ipusim as ipu
from ipusim.solvers import Operator, make_solver


def stencil(v):
    result = 4 * v
    result[1:] -= v[:-1]
    result[:-1] -= v[1:]
    result[:, 1:] -= v[:, :-1]
    result[:, :-1] -= v[:, 1:]
    return result


def solve_on_grid(source, tiles=8, **options):
    with ipu.Program(tiles) as program:
        b = ipu.tensor(source, ipu.float32)
        solver = make_solver(Operator(stencil, like=b), {"extends": "mpir-cg", "solver": WITHOUT_ILU})
        ipu.output("u", solver(b))
        ipu.output("iterations", solver.krylov_iterations)
        ipu.output("converged", solver.converged)
    return ipu.run(program, **options)


# ILU needs the entries of a matrix, and an Operator has none.
WITHOUT_ILU = {"innerSolver": {"preconditioner": None}}

if __name__ == "__main__":
    result = solve_on_grid(np.ones((48, 48)))
    print(
        f"Converged: {result['converged']}, after {result['iterations']} iterations. Largest: {result['u'].max():.3f}"
    )
