"""The right-hand sides and first guesses of a solve, on the host."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ipusim.errors import InputError

from ..config import RunConfig
from ..files import as_any_vectors, read_any_vectors
from ..problems.blocks import RowBlocks
from ..problems.poisson import Poisson
from ..problems.sources import HostMatrix, HostVector, RowSums


@dataclass(frozen=True)
class Case:
    """One right-hand side with its first guess. For the spmv benchmark, b is the vector to multiply."""

    b: HostVector
    x0: np.ndarray | float = 0.0


def cases_for(A: HostMatrix, config: RunConfig, b: Any, x0: Any) -> list[Case]:
    """A case for each column of b. What is not given comes from the config, and by default b is A times ones."""
    columns = partial(_columns, rows=A.shape[1], read_as=config.read_as)
    guesses = columns(_first_given(x0, config.x0, 0), "x0")
    if config.benchmark == "spmv":
        return [Case(factor) for factor in columns(_first_given(b, config.x, config.b, 1), "x")]
    sides: list[Any]
    if b is None and config.b is None:
        sides = [_image(A, solution) for solution in columns(_first_given(config.x, 1), "x")]
    else:
        sides = columns(_first_given(b, config.b), "b", rows=A.shape[0])
    if len(guesses) not in (1, len(sides)):
        raise InputError(f"x0 has {len(guesses)} columns, but b has {len(sides)}. Give one guess, or one for each.")
    guesses = guesses * (len(sides) // len(guesses))
    return [Case(side, 0.0 if is_zero(side) else guess) for side, guess in zip(sides, guesses, strict=True)]


def dense(A: HostMatrix, vector: HostVector) -> np.ndarray:
    if isinstance(vector, RowSums):
        return product(A, np.full(A.shape[0], vector.c))
    if isinstance(vector, np.ndarray):
        return vector
    # Zeros take no memory until they are written.
    return np.full(A.shape[0], vector) if vector else np.zeros(A.shape[0])


def is_zero(vector: HostVector) -> bool:
    return not np.any(vector.c if isinstance(vector, RowSums) else vector)


def product(A: HostMatrix, x: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return finite_product(A @ x)


def finite_product(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise InputError("The product of the matrix with the given x or x0 overflows float64. Scale them down.")
    return values


def _image(A: HostMatrix, solution: np.ndarray | float) -> HostVector:
    if isinstance(A, Poisson | RowBlocks) and isinstance(solution, float):
        return RowSums(solution)
    return product(A, np.broadcast_to(solution, A.shape[1]))


def _first_given(*candidates: Any) -> Any:
    return next(candidate for candidate in candidates if candidate is not None)


def _columns(given: Any, name: str, rows: int, read_as: str | None) -> list[np.ndarray | float]:
    if isinstance(given, str | os.PathLike):
        array = read_any_vectors(given, rows, read_as=read_as, role=name)
    elif np.isscalar(given):
        return [as_any_vectors(given, 1, name).item()]
    else:
        array = as_any_vectors(given, rows, name)
    return [array] if array.ndim == 1 else list(np.ascontiguousarray(array.T))
