"""The methods that exploit a matrix's structure: multigrid for discretised equations, field splits for coupled ones."""

from dataclasses import dataclass, field
from typing import Any

from ..problems.traits import Traits

# The signed measure of strength pays once entries of the diagonal's sign have this share of the others' weight.
_MISLEADING = 0.1
# Tetrahedra of ordinary shapes give such entries too, and those mislead nothing. Their rows are longer than triangles'.
_MISLEADING_IN_LONG_ROWS = 0.3
_LONG_ROW = 10
# Between nodes, leaving out more couplings makes the coarse levels dense and saves few iterations.
_NODE_THRESHOLD = 0.1
# AIR keeps more than half the rows at each level, so a larger inverse saves several levels.
_AIR_COARSE_ROWS = 400
# The coarsest level must resolve the waves of a Helmholtz equation. It does while the number of waves, which is about
# the shift times the rows, is below this share of its rows.
_RESOLVED = 0.05
_WAVE_COARSE_ROWS = 1000
# A mass term below this share of the diagonal leaves the Schur complement like the pressure's mass matrix.
_STEADY = 1e-4
# A product in float64 costs as much as several V-cycles in float32, so it pays to smooth more and iterate less.
_UNDER_FLOAT64 = {"workingType": "float32", "smoother": {"type": "Chebyshev", "degree": 3, "eigenvalueRatio": 15}}
# Between nodes, it takes fewer cycles than Chebyshev's, and keeps its strength where a mesh has flat elements.
_NODE_SMOOTHER = {"type": "FSAI", "maxRowLength": 24}
_JACOBI = {"type": "Jacobi"}


@dataclass(frozen=True)
class Method:
    """A Krylov method with its preconditioner. In float32 it runs inside refinement."""

    krylov: str
    preconditioner: dict[str, Any] | None
    real: str = "float32"
    scaling: str = "equilibrate"
    label: str | None = None
    """Names the preconditioner, where its type does not say enough."""
    keys: dict[str, Any] = field(default_factory=dict)
    """For the Krylov method."""


def structured_methods(traits: Traits, rows: int, has_modes: bool) -> list[Method]:
    """The most promising first. With `has_modes`, the user has given a near-null space or a block size."""
    if traits.constraints:
        return _field_splits(traits)
    methods = _multigrids(traits, rows, has_modes)
    return methods + _field_splits(traits) if traits.primary else methods


def _multigrids(traits: Traits, rows: int, has_modes: bool) -> list[Method]:
    if not traits.definite_diagonal or not (
        traits.differential or has_modes or traits.laplacian_like and traits.definite
    ):
        return []
    multigrid = _multigrid(traits)
    if traits.waves:
        resolving = [_impatient("GMRES", multigrid | {"coarseRows": _WAVE_COARSE_ROWS}, "AMG")]
        plain = [Method("MINRES", _JACOBI)] if traits.symmetric else []
        return resolving + plain if -traits.shift * rows <= _RESOLVED * _WAVE_COARSE_ROWS else plain
    if traits.convective:
        return [_impatient("GMRES", multigrid, "AIR")]
    krylov = "CG" if traits.symmetric else "GMRES"
    narrow = _impatient(krylov, multigrid, "AMG")
    wide = _impatient(krylov, multigrid | _UNDER_FLOAT64, "float32 AMG", "float64")
    if traits.jumps:
        # Rounding such a matrix to float32 changes its smallest eigenvalues: refinement would crawl, and multigrid
        # would lose more iterations the finer the mesh or the larger the jumps. It needs less memory, though.
        precise = multigrid | _UNDER_FLOAT64 | {"workingType": "twofloat32"}
        return [_impatient(krylov, precise, "twofloat32 AMG", "float64"), wide if traits.symmetric else narrow]
    if not traits.symmetric:
        return [narrow]
    if traits.block_size > 1:
        return [_impatient(krylov, multigrid | {"smoother": _NODE_SMOOTHER}, "AMG and FSAI"), narrow, wide]
    return [narrow, wide]


def _multigrid(traits: Traits) -> dict[str, Any]:
    if traits.convective:
        return {"type": "AMG", "coarsening": "air", "coarseRows": _AIR_COARSE_ROWS}
    if traits.block_size > 1:
        return {"type": "AMG", "strengthThreshold": _NODE_THRESHOLD}
    if traits.same_sign_share > (_MISLEADING_IN_LONG_ROWS if traits.row_length > _LONG_ROW else _MISLEADING):
        return {"type": "AMG", "strength": "signed"}
    return {"type": "AMG"}


def _field_splits(traits: Traits) -> list[Method]:
    primary = traits.primary
    assert primary
    # A block that is no differential operator is dominated by a mass matrix, which Jacobi's method suits.
    is_stiff = primary.differential or primary.laplacian_like
    polynomial = {"type": "Chebyshev"} if primary.definite else {"type": "ILU", "pivots": "stable"}
    split = {"type": "FieldSplit", "primarySolver": _multigrid(primary) if is_stiff else polynomial}
    if not traits.constraints:
        return [_impatient("GMRES", split | {"schur": "block"}, "a field split")]
    by_mass = _impatient("GMRES", split, "a field split")
    by_laplacian = _impatient("GMRES", split | {"schurSolver": {"type": "AMG"}}, "a field split with AMG")
    by_commutator = _impatient("GMRES", split | {"schur": "commutator"}, "a field split with a commutator")
    if not is_stiff:
        return [by_laplacian]
    other = by_laplacian if traits.stabilised else by_commutator
    is_stokes = not primary.convective and primary.shift <= _STEADY
    return [by_mass, other] if is_stokes else [other, by_mass]


def _impatient(krylov: str, preconditioner: dict[str, Any], label: str, real: str = "float32") -> Method:
    """Where such a preconditioner suits, it halves the residual every few iterations. CG's may first rise."""
    keys = {"stagnationFactor": 0.5, "stagnationIterations": 100 if krylov == "CG" else 50}
    return Method(krylov, preconditioner, real, label=label, keys=keys)
