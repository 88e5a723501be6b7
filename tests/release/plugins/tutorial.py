"""The solver in the first release's tutorial. Never change this file."""

import numpy as np

import ipusim as ipu
from ipusim.solvers import KrylovSolver, Poisson, register_solver


@register_solver("MinimalResidual")
class MinimalResidual(KrylovSolver):
    class Config(KrylovSolver.Config):
        step_factor: float = 1.0  # "stepFactor" in JSON

    def iterate(self, x, b, r, monitor):
        with monitor.loop():
            z = self.precondition(r)
            q = self.A @ z
            step = self.config.step_factor * ipu.dot(q, r) / ipu.dot(q, q)
            x += step * z
            r -= step * q
            monitor.check(r, breakdown=step == 0)


inner = {"type": "MinimalResidual", "stepFactor": 0.9, "relResidual": 1e-3, "preconditioner": {"type": "ILU"}}
config = {"type": "IterativeRefinement", "mixedPrecision": True, "relTolerance": 1e-11, "innerSolver": inner}

A = Poisson(8, 8, 8)
planted = np.random.default_rng(0).standard_normal(A.shape[0])
assert np.allclose(ipu.solve(A, A @ planted, config, tiles=4).x, planted, atol=1e-8)
