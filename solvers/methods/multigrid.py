"""Algebraic multigrid: the hierarchy comes from the host, and every cycle runs on the tiles."""

from ipusim.dsl import Tensor, float32, replicated, stage, tensor
from ipusim.errors import InputError

from ..config import SolverConfig, option, parse_solver, register_solver
from ..hierarchy import Hierarchy
from ..matrix import Matrix, Updates
from .base import Relaxation, RelaxationConfig

_DEFAULT_SMOOTHER = {"type": "Chebyshev", "degree": 2, "eigenvalueRatio": 6}


@register_solver("AMG")
class Multigrid(Relaxation):
    """V-cycles of smoothed aggregation (Vanek, Mandel and Brezina 1996), smoothing before and after each correction.

    With a symmetric A and smoother the cycle is symmetric, so it can precondition CG.
    """

    class Config(RelaxationConfig):
        smoother: SolverConfig | None = option(None, "Any solver but AMG. Default: Chebyshev of degree 2.")
        strength_threshold: float = option(
            0.25, "A coupling is weak below this share of its rows' largest.", ge=0, lt=1
        )
        coarse_rows: int = option(64, "A level of at most this many rows is inverted.", ge=1, le=2000)

    def setup(self) -> None:
        config, system = self.config, self.context.system
        if ".smoother[" in self.path:
            raise InputError(f"'{self.path}': AMG cannot be part of another AMG's smoother.")
        self.hierarchy = Hierarchy(system, config.strength_threshold, config.coarse_rows)
        self.matrices = {
            name: Matrix(name, patterns, values, system.changeable) for name, patterns, values in self.hierarchy.parts()
        }
        self.matrices["A0"] = self.A
        self.radii = [tensor(r, dtype=float32, mapping=replicated(), name="radius") for r in self.hierarchy.radii]
        smoother = config.smoother or parse_solver(_DEFAULT_SMOOTHER)
        self.smoothers = []
        for level, radius in enumerate(self.radii):
            A = self.matrices[f"A{level}"]
            A.spectral_radius = radius
            self.smoothers.append(self.nest(smoother, f"smoother[{level}]", A))

    def sweep(self, x: Tensor, b: Tensor, from_zero: bool) -> None:
        self._cycle(0, x, b, from_zero)

    def updates(self) -> Updates:
        self.hierarchy.refresh()
        for name, _, values in self.hierarchy.parts():
            yield from self.matrices[name].updates(values)
        yield from zip(self.radii, self.hierarchy.radii, strict=True)
        yield from super().updates()

    def _cycle(self, level: int, x: Tensor, b: Tensor, from_zero: bool) -> None:
        if level == len(self.smoothers):
            self.matrices["coarse inverse"].multiply(b, self.dtype, out=x)
            return
        smoother, restriction = self.smoothers[level], self.matrices.get(f"R{level}")
        with stage(f"level {level}"):
            smoother.run(x, b, from_zero)
            if restriction:
                coarse_x = restriction.vector(self.dtype, f"level {level + 1} x")
                self._cycle(level + 1, coarse_x, restriction @ smoother.A.residual(x, b), from_zero=True)
                x += self.matrices[f"P{level}"] @ coarse_x
            smoother.run(x, b, from_zero=False)
