"""Finds the tiles of a launch that have equal sizes and equal index data, and so take the same path."""

from collections.abc import Collection

import numpy as np

from ipusim.backends.interface import Launch, Operand
from ipusim.backends.llvm.calls import call_action
from ipusim.ir.layout import distinct_rows

_SAMPLES = 16
_MAX_ROUNDS = 16
# Any large odd number mixes the samples well enough, since a fingerprint only proposes a comparison.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def find_models(launch: Launch, reads: Collection[int]) -> np.ndarray:
    """For each row of a launch, its model: a row with the same sizes, and the same contents in the arguments `reads`.

    A model is the first of its kind, and its own model. For tiles that hold A, B, A, A, B, it is [0, 1, 0, 0, 1].
    Tiles are never wrongly called alike. If very many differ only in a few elements, some may be wrongly left apart.
    """
    operands = [launch.operands[number] for number in reads]
    compared = [operand for operand in operands if not operand.variable.layout.replicated]
    columns = [np.zeros_like(launch.tiles)]
    columns += [operand.lengths for operand in launch.operands]
    columns += [_fingerprints(operand) for operand in compared]
    _, kinds = distinct_rows(np.column_stack(columns))

    # In each round, the first waiting row of a kind becomes a model, and takes those that really are like it.
    models = np.arange(len(kinds))
    waiting = models.copy()
    for _ in range(_MAX_ROUNDS):
        _, firsts, kind = np.unique(kinds[waiting], return_index=True, return_inverse=True)
        candidates = waiting[firsts][kind]
        followers = waiting != candidates
        waiting = waiting[followers]
        candidates = candidates[followers]
        if not len(waiting):
            break
        alike = np.ones(len(waiting), bool)
        for operand in compared:
            alike &= _equal_contents(operand, waiting, candidates)
        models[waiting[alike]] = candidates[alike]
        waiting = waiting[~alike]
    return models


def _fingerprints(operand: Operand) -> np.ndarray:
    """A number for each tile, made from evenly spaced elements of its part. Equal parts get equal numbers."""
    fingerprints = np.zeros(len(operand.parts), np.int64)
    filled = operand.lengths > 0
    parts = operand.parts[filled]
    starts = parts[:, :1]
    lengths = parts[:, 1:]
    samples = min(_SAMPLES, int(lengths.max(initial=1)))
    # With 4 samples, a part of 10 elements gives those at 0, 2, 5 and 7. A part of 4 or fewer gives them all.
    positions = starts + lengths * np.arange(samples) // samples
    bits = operand.data[positions].view(f"u{operand.data.itemsize}")
    weights = np.cumprod(np.full(samples, _MIXER))
    fingerprints[filled] = (bits @ weights).view(np.int64)
    return fingerprints


def _equal_contents(operand: Operand, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each of `rows` has the same bytes as its partner in `others`, which has the same size."""
    starts = operand.parts[:, 0]
    pairs = np.column_stack([starts[others], starts[rows], operand.lengths[rows]]) * operand.data.itemsize
    compare = call_action("differ", (operand.data, pairs), 0, len(pairs))
    compare()
    differences = pairs[:, 2]
    return np.asarray(differences == 0)
