"""The spectral radius of D^-1 A on a level, which smoothers and prolongations are tuned to."""

import math
from functools import partial

import numpy as np

from ipusim.backends.host_loops import compiled
from ipusim.runtime.spread import Arrays, Spread

from .level import Filtered, Level, strong_part

# The estimate comes from below, and a smoother would amplify an eigenvalue above it.
SAFETY = 1.1
_STEPS = 8
# The damping of a prolongation forgives more.
_FILTERED_STEPS = 4
# Directions of the Krylov space that are shorter than this are lost in rounding.
_DEPENDENT = 1e-12


def spectral_radius(level: Level, filtered: Filtered | None = None) -> float:
    """An upper estimate for D^-1 A, or D^-1 F: Lanczos's with a margin, or Gershgorin's bound if that is lower.

    With W = |D|^-1/2, B = W A W has eigenvalues of the same sizes. Each stage makes the next power v_k = B^k v_0 and
    two moments, v_k-1 . v_k and v_k . v_k. From those alone comes the estimate of k Lanczos steps (Golub and Meurant,
    "Matrices, moments and quadrature", chapter 5), so a step needs no second stage to orthogonalise.
    """
    briefs, arrays = level.stage("bound the spectrum", partial(_start, level, filtered))
    bound = max(bound for bound, _ in briefs)
    if not 0 < bound < math.inf:
        return 1.0
    # B is divided by the bound, which keeps all moments at or below the first.
    moments = [sum(square for _, square in briefs)]
    weights = arrays["weights"]
    for _ in range(_FILTERED_STEPS if filtered else _STEPS):
        step = partial(_step, level, filtered, weights, arrays["vector"], bound)
        products, arrays = level.stage("Lanczos step", step)
        moments += np.sum(products, axis=0).tolist()
        share = SAFETY * _largest_ritz_value(np.array(moments))
        if share >= 1:
            return bound
    return share * bound or 1.0


def _largest_ritz_value(moments: np.ndarray) -> float:
    """The moments are m_0 to m_2k. The Krylov space has the Gram matrix m_i+j, and B has m_i+j+1 in it."""
    if not moments[-1] > 0:
        return 0.0
    growth = math.sqrt(moments[-1] / moments[-3])
    sums = np.add.outer(*2 * [np.arange(len(moments) // 2)])
    lengths = np.sqrt(moments[sums.diagonal()])
    gram, image = (moments[sums + shift] / np.outer(lengths, lengths) for shift in (0, 1))
    sizes, directions = np.linalg.eigh(gram)
    basis = directions[:, sizes > _DEPENDENT] / np.sqrt(sizes[sizes > _DEPENDENT])
    ritz = np.abs(np.linalg.eigvalsh(basis.T @ image @ basis)).max()
    # Only a symmetric matrix has such moments. For any other, the growth of the powers is what can be trusted.
    return float(np.float32(np.clip(ritz, growth, 1.5 * growth)))


def _start(level: Level, filtered: Filtered | None, number: int) -> tuple[tuple[float, float], Arrays]:
    """A slab keeps W v in place of v, since that is what the product takes."""
    slab = level.slab(number)
    inverse = np.abs(level.inverse_diagonal(number))
    sums = np.empty(slab.rows)
    _absolute_sums(*slab.csr, *strong_part(level, filtered, number), sums)
    weights = np.sqrt(inverse)
    start = np.random.default_rng(number).standard_normal(slab.rows)
    brief = float((inverse * sums).max()), float(np.square(start).sum())
    return brief, {"weights": weights, "vector": weights * start}


def _step(
    level: Level, filtered: Filtered | None, weights: Spread, vector: Spread, bound: float, number: int
) -> tuple[np.ndarray, Arrays]:
    slab = level.slab(number)
    factor = level.extended(vector, number)
    product = np.empty(slab.rows)
    if filtered is None:
        _multiply(*slab.csr, factor, product)
    else:
        _multiply_strong(*slab.csr, *strong_part(level, filtered, number), factor, product)
    moments = np.zeros(2)
    _finish_step(factor, weights.piece(number), 1 / bound, product, moments)
    return moments, {"vector": product}


@compiled
def _finish_step(old: np.ndarray, weights: np.ndarray, scale: float, product: np.ndarray, moments: np.ndarray) -> None:
    """From `old` = W v and `product` = A W v, add up both moments, and leave W times the next v in `product`."""
    mixed = 0.0
    square = 0.0
    for row in range(len(product)):
        scaled = scale * product[row]
        new = weights[row] * scaled
        mixed += old[row] * scaled
        square += new * new
        product[row] = weights[row] * new
    moments[0] = mixed
    moments[1] = square


@compiled
def _absolute_sums(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    strong: np.ndarray,
    diagonal: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(len(sums)):
        total = abs(diagonal[row])
        for entry in range(starts[row], starts[row + 1]):
            if columns[entry] != row and (len(strong) == 0 or strong[entry]):
                total += abs(values[entry])
        sums[row] = total


@compiled
def _multiply(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    for row in range(len(y)):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += values[entry] * x[columns[entry]]
        y[row] = total


@compiled
def _multiply_strong(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    strong: np.ndarray,
    diagonal: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
) -> None:
    """The diagonal entry is never marked as strong. A product with the mark costs less than a branch on it."""
    for row in range(len(y)):
        total = diagonal[row] * x[row]
        for entry in range(starts[row], starts[row + 1]):
            total += int(strong[entry]) * values[entry] * x[columns[entry]]
        y[row] = total
