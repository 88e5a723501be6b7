"""Modelled cycles of the variants of CG across IPUs, and of preconditioners on a whole IPU."""

from typing import Any

from ipusim.solvers import Poisson, solve

ITERATIONS = 48
VARIANTS: dict[str, dict[str, Any]] = {
    "CG": {"type": "CG"},
    "CG, not flexible": {"type": "CG", "flexible": False},
    "SingleReductionCG": {"type": "SingleReductionCG"},
    "PipelinedCG": {"type": "PipelinedCG"},
}
PRECONDITIONERS: dict[str, dict[str, Any]] = {
    "Jacobi": {"type": "Jacobi"},
    "ILU": {"type": "ILU"},
    "ILU, fillLevel 1": {"type": "ILU", "fillLevel": 1},
    "Schwarz": {"type": "Schwarz"},
    "FSAI": {"type": "FSAI"},
    "FSAI, power 2": {"type": "FSAI", "power": 2},
}


def main() -> None:
    print(f"{ITERATIONS} iterations with Jacobi, 128^3 Poisson on 16 IPUs")
    for name, variant in VARIANTS.items():
        config = variant | {"maxIterations": ITERATIONS, "preconditioner": {"type": "Jacobi"}}
        result = solve(Poisson(128, 128, 128), None, config, tiles=16 * 1472, runtime="inline")
        print(f"{name:20} {result.cycles:12,} cycles {result.supersteps:6,} supersteps", flush=True)

    print("mpir to 1e-9, 48^3 Poisson on 1,472 tiles")
    for name, preconditioner in PRECONDITIONERS.items():
        config = {"extends": "mpir", "innerSolver": {"preconditioner": preconditioner}}
        result = solve(Poisson(48, 48, 48), None, config, tiles=1472, runtime="inline")
        print(f"{name:20} {result.cycles:12,} cycles {result.krylov_iterations:6,} iterations", flush=True)


if __name__ == "__main__":
    main()
