"""All that the first release's manual offers to subclasses of Solver and IterativeSolver. Never change this file."""

import numpy as np

from ipusim.solvers import IterativeSolver, Poisson, Solver, SolverConfig, register_solver, solve


@register_solver("TwoJacobiSteps")
class TwoJacobiSteps(Solver):
    class Config(Solver.Config):
        damping: float = 1.0

    def setup(self):
        self.weights = self.config.damping / self.A.diagonal(self.dtype)

    def solve(self, x, b, from_zero):
        if from_zero:
            x[...] = 0
        for _ in range(2):
            x += self.weights * self.A.residual(x, b)


@register_solver("Richardson")
class Richardson(IterativeSolver):
    class Config(IterativeSolver.Config):
        inner_step: SolverConfig

    def setup(self):
        self.inner = self.nest(self.config.inner_step, "innerStep")

    def iterate(self, x, b, r, monitor):
        z = self.vector("step")
        with monitor.loop():
            z[...] = self.inner.apply(r)
            x += z
            r -= self.A @ z
            monitor.check(r)


A = Poisson(4, 4, 4)
planted = np.random.default_rng(0).standard_normal(A.shape[0])
config = {"type": "Richardson", "relTolerance": 1e-6, "innerStep": {"type": "TwoJacobiSteps", "damping": 0.9}}
assert np.allclose(solve(A, A @ planted, config, tiles=2).x, planted, atol=1e-4)
