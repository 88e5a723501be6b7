"""The V-cycle."""

from ipusim.dsl import float32, replicated, stage, tensor
from ipusim.errors import InputError

from ...config import SolverConfig, option, register_solver
from ...operators.columns import Vector, scalar_type
from ...operators.matrix import Matrix
from ...operators.storage import Updates
from ..relaxation import Relaxation, RelaxationConfig
from .hierarchy import Hierarchy

_DEFAULT_SMOOTHER = {"type": "Chebyshev", "degree": 2, "eigenvalueRatio": 6}


@register_solver("AMG")
class Multigrid(Relaxation):
    """V-cycles of smoothed aggregation (Vanek, Mandel and Brezina 1996), smoothing before and after each correction.

    With a symmetric A and smoother the cycle is symmetric, so it can precondition CG. In float16, only the
    finest level uses that type: it has most of the work, and the others need more range.
    """

    class Config(RelaxationConfig):
        smoother: SolverConfig | None = option(None, "Any solver but AMG. Default: Chebyshev of degree 2.")
        strength_threshold: float = option(
            0.25, "A coupling is weak below this share of its rows' largest.", ge=0, lt=1
        )
        coarse_rows: int = option(64, "A level of at most this many rows is inverted.", ge=1, le=2000)

    needs_entries = True
    handles_columns = True

    def setup(self) -> None:
        config = self.config
        context = self.context
        if ".smoother[" in self.path:
            raise InputError(f"'{self.path}': AMG cannot be part of another AMG's smoother.")
        context.did_on_host("multigrid hierarchy")
        self.coarse_type = scalar_type(self.dtype)
        single = self.coarse_type == float32
        self.hierarchy = Hierarchy(self.A, config.strength_threshold, config.coarse_rows, context.changeable, single)
        self.matrices = {name: Matrix.of(name, tiled, context.changeable) for name, tiled in self.hierarchy.parts()}
        # `updates` may be traced before the first cycle, and must know of all tensors by then.
        for matrix in self.matrices.values():
            matrix.values(self.coarse_type)
        self.matrices["A0"] = self.A
        self.radii = [
            tensor(radius, float32, replicated(), "radius", persistent=True) for radius in self.hierarchy.radii
        ]
        self.smoothers = []
        for level, radius in enumerate(self.radii):
            A = self.matrices[f"A{level}"]
            context.spectral_radii[A] = radius
            dtype = self.coarse_type if level else self.dtype
            smoother = self.nest(config.smoother or _DEFAULT_SMOOTHER, f"smoother[{level}]", A, working_type=dtype)
            self.smoothers.append(smoother)
            del context.spectral_radii[A]

    def sweep(self, x: Vector, b: Vector, from_zero: bool) -> None:
        self._cycle(0, x, b, from_zero)

    def updates(self) -> Updates:
        self.hierarchy.refresh()
        for name, tiled in self.hierarchy.parts():
            yield from self.matrices[name].replace_host(tiled)
        yield from zip(self.radii, self.hierarchy.radii, strict=True)
        yield from super().updates()

    def _cycle(self, level: int, x: Vector, b: Vector, from_zero: bool) -> None:
        if level == len(self.smoothers):
            self.matrices["coarse inverse"].multiply(b, self.coarse_type, out=x)
            return
        smoother = self.smoothers[level]
        restriction = self.matrices.get(f"R{level}")
        with stage(f"level {level}"):
            smoother.run(x, b, from_zero)
            if restriction:
                coarse_x = restriction.vector_like(x, self.coarse_type, f"level {level + 1} x")
                residual = self.matrices[f"A{level}"].residual(x, b)
                self._cycle(level + 1, coarse_x, restriction.multiply(residual, self.coarse_type), from_zero=True)
                x += self.matrices[f"P{level}"].multiply(coarse_x, self.coarse_type)
            smoother.run(x, b, from_zero=False)
