"""The iterate in a checkpoint of format 1, for a solve that now traces another program.

That format names neither its problem nor the order and scale of its vectors. So this module repeats the choices that
its release could have made, and keeps the reading of the stored vectors that leaves the smallest residual.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from ipusim.errors import ForeignCheckpointError
from ipusim.machine import Machine
from ipusim.options import Place
from ipusim.runtime.checkpoints.archive import Checkpoint, Manifest
from ipusim.runtime.checkpoints.directory import resumable

from ..problems.matching import SingularPatternError, diagonal_matching
from ..problems.poisson import Poisson
from ..problems.residuals import safe_norm
from ..problems.scaling import Scaling, scaling_for
from ..problems.sources import HostMatrix
from ..tiling.distribution import Distribution
from ..tiling.tiled import Partition, first_release_order, place
from .vectors import Case, dense

_RHS_EXPONENT = 24


def first_format(resume: Place | None) -> Manifest | None:
    """The checkpoint to resume from, if it has format 1."""
    found = resumable(Path(resume).expanduser()) if resume is not None else []
    return found[0] if found and found[0].format == 1 else None


def salvaged(
    manifest: Manifest, A: HostMatrix, case: Case, machine: Machine, tiles: int, partition: Partition | None
) -> np.ndarray:
    """The best x that the checkpoint holds. That may be the first guess, if the solve had made no progress."""
    solutions, corrections, counts = _stored_vectors(manifest, A.shape[0])
    b = dense(A, case.b)
    guess = dense(A, case.x0)
    best = None
    least = 1.001 * safe_norm(b - A @ guess)
    sums = [x + step for x, step in itertools.product(solutions, corrections)]
    for scaling, order in _placements(A, machine, tiles, partition, counts) if solutions else ():
        for exponent, stored in itertools.product(_exponents(A, case, scaling), solutions + sums):
            x = np.empty(len(b))
            x[order] = stored
            with np.errstate(over="ignore", invalid="ignore"):
                x = np.ldexp(x, scaling.columns - exponent)
                residual = safe_norm(b - A @ x)
            if residual <= least:
                best = x
                least = residual
    if best is None and (solutions or len(counts) != tiles or counts.sum() != len(b)):
        raise ForeignCheckpointError(
            f"{manifest.path} is a checkpoint of another problem. It was written by ipusim {manifest.release}. Resume "
            "with the matrix, right-hand side, tiles and partition of the run that saved it."
        )
    return guess if best is None else best


def _stored_vectors(manifest: Manifest, rows: int) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """Those that may be the outermost x, those that may be an inner solver's step, and the rows on each tile."""
    solutions = []
    corrections = []
    counts = np.zeros(0, np.int64)
    with closing(Checkpoint(manifest.path)) as checkpoint:
        executable = checkpoint.executable()
        for variable in executable.variables:
            if variable.shape != (rows,) or variable.layout.replicated or not variable.dtype.is_float:
                continue
            if variable.name == "b":
                spans = [variable.layout.span(range(tile, tile + 1)) for tile in range(executable.tiles)]
                counts = np.array([span.stop - span.start for span in spans])
            is_solution = variable.name == "x" or variable.name.endswith((" x", " best iterate"))
            is_correction = variable.name.endswith((" result", " best iterate"))
            if variable.id in manifest.variables and (is_solution or is_correction):
                pieces = sorted(checkpoint.parts(variable.id), key=lambda part: part[0])
                values = variable.dtype.decode(np.concatenate([piece for _, piece in pieces])).astype(np.float64)
                solutions += [values] * is_solution
                corrections += [values] * is_correction
    return solutions, corrections, counts


def _placements(
    A: HostMatrix, machine: Machine, tiles: int, partition: Partition | None, counts: np.ndarray
) -> Iterator[tuple[Scaling, np.ndarray]]:
    """The scalings and storage orders that give each tile this many rows."""

    def fits(distribution: Distribution) -> bool:
        return np.array_equal(distribution.counts, counts)

    if isinstance(A, Poisson) and partition is None:
        distribution = first_release_order(A, machine, tiles)
        if fits(distribution):
            yield Scaling(), distribution.order
        return
    stored = A.tocsr()
    scalings = [scaling_for(stored, "none"), scaling_for(stored, "equilibrate")]
    with suppress(SingularPatternError):
        scalings.append(scaling_for(stored, "match", diagonal_matching(stored)))
    for scaling, method in itertools.product(
        scalings, ["metis", "metis-weighted"] if partition is None else [partition]
    ):
        distribution = place(scaling.apply(stored), machine, tiles, method).distribution
        if fits(distribution):
            yield scaling, distribution.order


def _exponents(A: HostMatrix, case: Case, scaling: Scaling) -> set[int]:
    """The power of two by which b and x were multiplied. Constant vectors of a generated problem had another."""
    b = dense(A, case.b)
    sizes = [b, b - A @ dense(A, case.x0)]
    shift = -math.frexp(max(np.abs(v).max() for v in sizes))[1]
    norm = max(safe_norm(scaling.of_vector(np.ldexp(v, shift), "residual")) for v in sizes)
    exponents = {_RHS_EXPONENT + shift - math.frexp(norm)[1]}
    if isinstance(A, Poisson):
        exponents.add(_RHS_EXPONENT + shift - math.frexp(math.sqrt(len(b)))[1])
    return exponents
