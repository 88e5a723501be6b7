"""A solver of your own, which nests in JSON configs like the built-in ones.

Run this file, or give it to the command line: ipusim solve my.json -p 16,16,16 --plugin custom_solver.py
"""

import numpy as np

from ipusim.dsl import dot
from ipusim.solvers import KrylovSolver, Poisson, register_solver, solve


@register_solver("MinimalResidual")
class MinimalResidual(KrylovSolver):
    """Step along the preconditioned residual z, as far as makes the new residual smallest."""

    class Config(KrylovSolver.Config):
        step_factor: float = 1.0  # "stepFactor" in JSON

    def iterate(self, x, b, r, monitor):
        # Tolerances, limits, histories and restarts come from the monitor. This loop runs on the tiles.
        with monitor.loop():
            z = self.precondition(r)
            q = self.A @ z
            step = self.config.step_factor * dot(q, r) / dot(q, q)
            x += step * z
            r -= step * q
            monitor.check(r, breakdown=step == 0)


CONFIG = {
    "type": "IterativeRefinement",
    "mixedPrecision": True,
    "relTolerance": 1e-11,
    "innerSolver": {
        "type": "MinimalResidual",
        "stepFactor": 0.9,
        "relResidual": 1e-3,
        "preconditioner": {"type": "ILU"},
    },
}

if __name__ == "__main__":
    A = Poisson(16, 16, 16)
    planted = np.random.default_rng(0).standard_normal(A.shape[0])
    result = solve(A, A @ planted, CONFIG, tiles=8)
    print(result.message)
    print(f"Largest error: {np.abs(result.x - planted).max():.1e}")
