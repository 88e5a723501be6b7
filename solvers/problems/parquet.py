"""A large Parquet file as blocks of rows. Its records may come in any order."""

import hashlib
import os
from functools import partial
from typing import NamedTuple

import numpy as np

from ipusim.errors import InputError
from ipusim.ir.layout import offsets_of
from ipusim.notices import log
from ipusim.runtime.stages import Held, Workers

from ..files import RowGroups
from .assembly import Assembly, Share
from .blocks import HeldBlocks, block_count, even_bounds, index_type

# Blocks begin at multiples of about this share of the rows.
_BUCKETS = 1 << 12
_MAX_EMPTY_ROWS = 1_000_000
_COMPARED_BYTES = 1 << 20


class _Survey(NamedTuple):
    """The smallest and largest indices of some records, and rows that cut them into equal parts of `weight` records."""

    lowest: tuple[int, int]
    highest: tuple[int, int]
    quantiles: np.ndarray
    weight: float
    has_triangles: tuple[bool, bool]


def read_in_blocks(file: RowGroups, workers: Workers) -> HeldBlocks | None:
    """The same matrix as reading the file whole gives; or None if that is not square, or its indices are ambiguous."""
    cuts = even_bounds(file.offsets, block_count(file.records))
    surveys, shares = _read(file, cuts, workers)
    lowest = np.min([survey.lowest for survey in surveys], axis=0)
    highest = np.max([survey.highest for survey in surveys], axis=0)
    if (lowest[0] == 0) != (lowest[1] == 0) or highest[0] != highest[1]:
        return None
    first_index = int(lowest[0] > 0)
    rows = int(highest[0]) + 1 - first_index
    if rows - file.records > _MAX_EMPTY_ROWS:
        raise InputError(
            f"{file.name}: the matrix has {rows:,} rows but only {file.records:,} entries. Check the largest index."
        )
    below, above = np.any([survey.has_triangles for survey in surveys], axis=0)
    if below != above:
        log.warning(f"{file.name}: all entries lie in one triangle, and the matrix is read as triangular.")

    bounds = _row_bounds(surveys, first_index, rows, block_count(file.records))
    touched = [_blocks_between(bounds + first_index, survey) for survey in surveys]
    return Assembly(shares, touched, bounds, rows, first_index=first_index).run("assemble rows", workers)


def _read(file: RowGroups, cuts: np.ndarray, workers: Workers) -> tuple[list[_Survey], list[Held[Share]]]:
    """Each task reads its own row groups. For those whose node lacks the file, this process reads them in turn."""
    work = partial(_read_if_here, file, _digest_of_end(file.path), cuts)
    found, shares = workers.run("read row groups", work, len(cuts) - 1)
    surveys = []
    for number, survey in enumerate(found):
        if survey is None:
            survey, share = _read_groups(file, cuts, number)
            shares[number] = workers.hold(share)
        surveys.append(survey)
    return surveys, shares  # type: ignore[return-value]


def _read_if_here(file: RowGroups, end: bytes, cuts: np.ndarray, number: int) -> tuple[_Survey | None, Share | None]:
    is_here = file.is_here() and _digest_of_end(file.path) == end
    return _read_groups(file, cuts, number) if is_here else (None, None)


def _digest_of_end(path: str) -> bytes:
    """A node's file may have other values and the same size. Its end has the size and range of each row group."""
    with open(path, "rb") as stream:
        stream.seek(max(os.path.getsize(path) - _COMPARED_BYTES, 0))
        return hashlib.sha256(stream.read()).digest()


def _read_groups(file: RowGroups, cuts: np.ndarray, number: int) -> tuple[_Survey, Share]:
    rows, columns, values = file.read(range(cuts[number], cuts[number + 1]))
    has_triangles = bool((rows > columns).any()), bool((rows < columns).any())
    if (rows[1:] < rows[:-1]).any():
        order = np.argsort(rows, kind="stable")
        rows, columns, values = rows[order], columns[order], values[order]
    step = max(len(rows) // _BUCKETS, 1)
    extremes = (int(rows[0]), int(columns.min())), (int(rows[-1]), int(columns.max()))
    survey = _Survey(*extremes, rows[::step].copy(), step, has_triangles)
    firsts = np.flatnonzero(np.diff(rows, prepend=-1))
    index = index_type(max(survey.highest))
    lengths = np.diff(firsts, append=len(rows)).astype(index_type(len(rows)))
    return survey, Share(rows[firsts].astype(index), lengths, columns.astype(index), values)


def _row_bounds(surveys: list[_Survey], first_index: int, rows: int, count: int) -> np.ndarray:
    """Blocks with about equal numbers of records."""
    quantiles = np.concatenate([survey.quantiles for survey in surveys]) - first_index
    weights = np.concatenate([np.full(len(survey.quantiles), survey.weight) for survey in surveys])
    order = np.argsort(quantiles, kind="stable")
    cuts = even_bounds(offsets_of(weights[order]), count)[1:-1]
    return np.unique([0, *quantiles[order][cuts], rows])


def _blocks_between(bounds: np.ndarray, survey: _Survey) -> np.ndarray:
    first, last = np.searchsorted(bounds, (survey.lowest[0], survey.highest[0]), side="right") - 1
    return np.arange(first, last + 1)
