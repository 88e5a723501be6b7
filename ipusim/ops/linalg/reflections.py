"""The QR factorisation by Householder reflections.

The reflections of one panel multiply to I - V T V^T with T upper triangular (Schreiber and Van Loan, 1989), so they
are applied to the other columns, and later to the identity, by matrix products.
"""

from typing import Any

import numpy as np

from ipusim.dsl import In, InOut, Out, Tensor, codelet, repeat, stage, worker_id, worker_range
from ipusim.ops._arguments import one_of
from ipusim.ops._boxes import assign
from ipusim.ops.linalg.panels import Panel, first_row
from ipusim.ops.linalg.products import matmul
from ipusim.ops.linalg.rolling import (
    BLOCK,
    as_matrices,
    as_stack,
    blocking,
    in_rows,
    like,
    masked,
    ones_on_diagonal_from,
    padded,
    rewritten,
    roll,
    rows_before,
    subtract_product,
    transposed,
    upper_triangle,
)


def qr(a: Any, mode: str = "reduced", *, block: int = BLOCK) -> Any:
    """`(Q, R)` with `Q @ R = a`, orthonormal columns in Q and an upper triangular R. Signs are LAPACK's.

    As in `numpy.linalg.qr`, Q has min(m, n) columns if `mode` is "reduced" and m if "complete", and "r" gives only R.
    """
    one_of("qr", "mode", mode, ("reduced", "complete", "r"))
    a = as_matrices("qr", a)
    m, n = a.shape[-2:]
    steps, width = blocking(min(m, n), block)
    height, length, k = max(m, steps * width), max(n, steps * width), m if mode == "complete" else min(m, n)
    with stage("qr"):
        w = padded(as_stack(a), height, length)
        couplings = in_rows((len(w), steps * width, width), w.dtype, "T")
        couplings[...] = 0
        with repeat(steps) as step:
            rows_left, panel = height - step * width, Panel(w, width)
            t = _factor_panel(panel, rows_left)
            assign(w[:, :, :width], panel.stack)
            assign(couplings[:, :width], t)
            if length > width:
                v, rest = masked(panel.stack, _reflectors, rows_left), w[:, :, width:]
                weights = masked(matmul(matmul(transposed(rest), v), t), rows_before, length - (step + 1) * width)
                subtract_product(rest, v, transposed(weights))
            roll(w, -width, -width)
            roll(couplings, -width)
        if mode == "r":
            roll(w, steps * width, steps * width)
            return like(a, masked(w[:, :k, :n], upper_triangle))
        q = _accumulate(w, couplings, k)
        return like(a, q[:, :m]), like(a, masked(w[:, :k, :n], upper_triangle))


def _accumulate(w: Tensor, couplings: Tensor, columns: int) -> Tensor:
    """Apply the panels to the identity, last first. This also rolls `w` back to where it began."""
    (count, height, _), (_, reflections, width) = w.shape, couplings.shape
    q = in_rows((count, height, columns), w.dtype, "Q")
    q[...] = 0
    roll(rewritten(q, ones_on_diagonal_from), -reflections)
    with repeat(reflections // width) as step:
        roll(w, width, width)
        roll(couplings, width)
        roll(q, width)
        v = masked(w[:, :, :width], _reflectors, height - reflections + (step + 1) * width)
        subtract_product(q, v, matmul(couplings[:, :width], matmul(transposed(v), q)))
    return q


def _reflectors(value: Any, i: Any, j: Any, rows_left: Any) -> Any:
    return np.where(i == j, 1, np.where((i > j) & (i < rows_left), value, 0))


def _factor_panel(panel: Panel, rows_left: Tensor) -> Tensor:
    """Leaves R on and above the diagonal and the reflectors below it, and gives T."""
    width = panel.boxes.shape[2]
    t = panel.beside(width, width, name="T")
    t[...] = 0
    with repeat(width) as column:
        dots, tops = panel.beside(width + 1, name="dot products"), panel.beside(width, name="diagonal row")
        dot_with_column(dots, tops, panel.boxes, column, rows_left, panel.parts)
        weights, numbers = panel.beside(width, name="weights"), panel.beside(4, name="reflection")
        find_reflection(weights, numbers, panel.shared(dots, panel.parts), panel.shared(tops, 1), column)
        reflect(panel.boxes, t, weights, numbers, column, rows_left, panel.parts)
    return panel.of_first_parts(t)


@codelet(kind="workers")
def dot_with_column(dots: Out, tops: Out, boxes: In, column: In, rows_left: In, parts: int) -> None:
    """With x the column below the diagonal and s its largest size: x / s times each other column, |x / s|^2, and s.

    The scaling keeps squares from overflowing or vanishing.
    """
    _, height, width = boxes.shape
    first = first_row(boxes, parts)
    start, stop = max(column + 1 - first, 0), min(rows_left - first, height)
    for box in range(len(boxes)):
        rows, largest = boxes[box], 0.0
        for i in range(start, stop):
            largest = max(largest, abs(rows[i, column]))
        scale = largest if largest != 0 else 1
        for j in worker_range(width):
            total = 0.0
            for i in range(start, stop):
                x = rows[i, column] / scale
                total += x * (x if j == column else rows[i, j])
            dots[box, j], tops[box, j] = total, rows[column, j]
        if worker_id() == 0:
            dots[box, width] = largest


@codelet(kind="workers")
def find_reflection(weights: Out, numbers: Out, dots: In, tops: In, column: In) -> None:
    """I - tau v v^T takes (alpha, x) to (beta, 0), for v = (1, x / scale / gap). Weights are v times each column."""
    parts, width = dots.shape[1], weights.shape[1]
    for box in range(len(weights)):
        largest, squares = 0.0, 0.0
        for part in range(parts):
            largest = max(largest, dots[box, part, width])
        reflects = largest != 0
        scale = max(largest, abs(tops[box, 0, column])) if reflects else 1
        alpha = tops[box, 0, column] / scale
        for part in range(parts):
            share = dots[box, part, width] / scale
            squares += share * share * dots[box, part, column]
        norm = np.sqrt(alpha * alpha + squares)
        beta = (norm if alpha < 0 else -norm) if reflects else alpha
        gap = alpha - beta if reflects else 1
        for j in worker_range(width):
            total = 0.0
            for part in range(parts):
                total += dots[box, part, width] / scale * dots[box, part, j]
            weights[box, j] = tops[box, 0, j] + total / gap
        if worker_id() == 0:
            numbers[box, 0], numbers[box, 1] = -gap / beta if reflects else 0, beta * scale
            numbers[box, 2], numbers[box, 3] = scale, gap


@codelet(kind="workers")
def reflect(boxes: InOut, t: InOut, weights: In, numbers: In, column: In, rows_left: In, parts: int) -> None:
    _, height, width = boxes.shape
    first = first_row(boxes, parts)
    for box in range(len(boxes)):
        tau, beta, scale, gap = numbers[box]
        for i in worker_range(max(column - first, 0), min(rows_left - first, height)):
            row, on_diagonal = boxes[box, i], first + i == column
            v = 1 if on_diagonal else row[column] / scale / gap
            row[column] = beta if on_diagonal else v
            for j in range(column + 1, width):
                row[j] -= tau * v * weights[box, j]
        for i in worker_range(column + 1 if first == 0 else 0):
            total = 0.0
            for j in range(i, column):
                total += t[box, i, j] * weights[box, j]
            t[box, i, column] = tau if i == column else -tau * total
