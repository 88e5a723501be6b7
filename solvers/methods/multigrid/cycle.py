"""The V-cycle."""

from typing import Literal

import numpy as np

from ipusim.dsl import DType, bool_, float32, repeat, replicated, stage, tensor
from ipusim.errors import InputError

from ...config import Count, Positive, SolverConfig, option, register_solver
from ...operators.columns import Vector, scalar_type
from ...operators.matrix import Matrix
from ...operators.storage import Updates
from ...problems.nodes import Nodes, find_nodes
from ..relaxation import Relaxation, RelaxationConfig
from ..solver import Solver, quotient
from .aggregation import Aggregation
from .air import IdealRestriction
from .gathering import Gathering
from .hierarchy import Hierarchy
from .levels import Levels
from .strength import Measure

_DEFAULT_SMOOTHER = {"type": "Chebyshev", "degree": 2, "eigenvalueRatio": 6}


@register_solver("AMG")
class Multigrid(Relaxation):
    """V-cycles of algebraic multigrid: smooth, correct by P A_coarse^-1 R (b - A x), and smooth again.

    The levels come from smoothed aggregation (Vanek, Mandel and Brezina 1996). With a symmetric A and smoother that
    cycle is symmetric, so it can precondition CG. Or they come from approximate ideal restriction, AIR (Manteuffel,
    Ruge and Southworth 2018), whose cycle smooths only after the correction and is not symmetric.

    In float16, only the finest level uses that type: it has most of the work, and the others need more range.
    """

    class Config(RelaxationConfig):
        smoother: SolverConfig | None = option(
            None, "Any solver but AMG. Default: Chebyshev of degree 2; for AIR, Jacobi on fine and then coarse points."
        )
        coarsening: Literal["aggregation", "air"] = option(
            "aggregation", "Smoothed aggregation, or AIR for convection."
        )
        strength: Measure = option("symmetric", "How aggregation measures the couplings of a scalar problem.")
        strength_threshold: float = option(
            0.25, "A coupling is weak below this share of its rows' largest.", ge=0, lt=1
        )
        block_size: Positive | None = option(None, "Unknowns at each node. Default: the system's, or else detected.")
        coarse_rows: int = option(64, "A level of at most this many rows is inverted.", ge=1, le=2000)
        gather_rows: Count | None = option(
            None, "A level of at most this many rows moves to one IPU. Default: 4 a tile."
        )

    needs_entries = True
    handles_columns = True

    def setup(self) -> None:
        context = self.context
        if ".smoother[" in self.path:
            raise InputError(f"'{self.path}': AMG cannot be part of another AMG's smoother.")
        context.did_on_host("multigrid hierarchy")
        self.coarse_type = scalar_type(self.dtype)
        self.air: IdealRestriction | None = None
        self.hierarchy = self._hierarchy()
        self.matrices = {name: Matrix.of(name, tiled, context.changeable) for name, tiled in self.hierarchy.parts()}
        # `updates` may be traced before the first cycle, and must know of all tensors by then.
        for matrix in self.matrices.values():
            matrix.values(self.coarse_type)
        self.matrices["A0"] = self.A
        self.radii = [
            tensor(radius, float32, replicated(), "radius", persistent=True) for radius in self.hierarchy.radii
        ]
        self.smoothers = [self._smoother(level) for level in range(len(self.radii))]

    def sweep(self, x: Vector, b: Vector, from_zero: bool) -> None:
        self._cycle(0, x, b, from_zero)

    def updates(self) -> Updates:
        self.hierarchy.refresh()
        for name, tiled in self.hierarchy.parts():
            yield from self.matrices[name].replace_host(tiled)
        yield from zip(self.radii, self.hierarchy.radii, strict=True)
        yield from super().updates()

    def _hierarchy(self) -> Hierarchy | Levels:
        config = self.config
        changeable = self.context.changeable
        gathering = Gathering.for_program(config.gather_rows)
        if config.coarsening == "air":
            self.air = IdealRestriction(config.strength_threshold, changeable)
            return Levels(self.A, self.air, config.coarse_rows, gathering)
        nodes = self._nodes()
        vectors = self.context.hints_for(self.A).near_null_space
        if nodes is None and vectors is None and config.strength == "symmetric":
            single = self.coarse_type == float32
            return Hierarchy(self.A, config.strength_threshold, config.coarse_rows, gathering, changeable, single)
        nodes = nodes or Nodes.interleaved(self.A.rows, 1)
        coarsening = Aggregation(nodes, vectors, config.strength, config.strength_threshold, changeable)
        return Levels(self.A, coarsening, config.coarse_rows, gathering)

    def _nodes(self) -> Nodes | None:
        A = self.A
        size = self.config.block_size or self.context.hints_for(A).block_size
        if size is None:
            blocks, scaling = A.host.blocks, A.scaling
            if A.is_generated:
                return None
            return blocks.workers.once("find nodes", lambda: find_nodes(blocks, scaling.constant(blocks.shape[0])))
        if A.rows % size:
            raise self.refusal(f"has a block size of {size}, which does not divide its matrix's {A.rows:,} rows.")
        return Nodes.interleaved(A.rows, size) if size > 1 else None

    def _smoother(self, level: int) -> "Solver | FineCoarseJacobi":
        A = self.matrices[f"A{level}"]
        dtype = self.coarse_type if level else self.dtype
        if self.air and not self.config.smoother:
            return FineCoarseJacobi(A, self.air.is_coarse(level), dtype)
        self.context.spectral_radii[A] = self.radii[level]
        smoother = self.nest(self.config.smoother or _DEFAULT_SMOOTHER, f"smoother[{level}]", A, working_type=dtype)
        del self.context.spectral_radii[A]
        return smoother

    def _cycle(self, level: int, x: Vector, b: Vector, from_zero: bool) -> None:
        if level == len(self.smoothers):
            self.matrices["coarse inverse"].multiply(b, self.coarse_type, out=x)
            return
        smoother = self.smoothers[level]
        restriction = self.matrices.get(f"R{level}")
        with stage(f"level {level}"):
            if not self.air:
                smoother.run(x, b, from_zero)
                from_zero = False
            if restriction:
                coarse_x = restriction.vector_like(x, self.coarse_type, f"level {level + 1} x")
                residual = b if from_zero else self.matrices[f"A{level}"].residual(x, b)
                self._cycle(level + 1, coarse_x, restriction.multiply(residual, self.coarse_type), from_zero=True)
                correction = self.matrices[f"P{level}"].multiply(coarse_x, self.coarse_type)
                x[...] = correction if from_zero else x + correction
                from_zero = False
            smoother.run(x, b, from_zero)


class FineCoarseJacobi:
    """AIR's smoother: two steps of Jacobi's method on the fine points, where the error is, and one on the coarse."""

    def __init__(self, A: Matrix, is_coarse: np.ndarray, dtype: DType) -> None:
        self._A = A
        flags = tensor(is_coarse[A.distribution.order], bool_, A.mapping, f"{A.name} coarse points", persistent=True)
        inverse = quotient(1, A.diagonal(dtype))
        self._on_fine = np.where(flags, 0, inverse)
        self._on_coarse = np.where(flags, inverse, 0)

    def run(self, x: Vector, b: Vector, from_zero: bool) -> None:
        with stage("Jacobi"):
            if from_zero:
                x[...] = 0
            with repeat(2):
                x += self._on_fine * self._A.residual(x, b)
            x += self._on_coarse * self._A.residual(x, b)
