"""The LU factorisation with partial pivoting."""

from typing import Any

from ipusim.dsl import In, InOut, Out, Tensor, codelet, int32, repeat, stage, worker_id, worker_range
from ipusim.ops._boxes import assign, copied, corners, fetch
from ipusim.ops.linalg.panels import Panel, copy_row, first_row
from ipusim.ops.linalg.rolling import (
    BLOCK,
    as_matrices,
    as_stack,
    blocking,
    in_rows,
    like,
    lower_triangle,
    masked,
    ones_on_diagonal_from,
    padded,
    rewritten,
    roll,
    rows_before,
    rows_from,
    subtract_product,
    transposed,
    upper_triangle,
)
from ipusim.ops.linalg.triangular import substituted


def lu(a: Any, *, block: int = BLOCK) -> tuple[Tensor, Tensor, Tensor]:
    """`(rows, L, U)` with `a[rows] = L @ U`. L is m x k with a unit diagonal and U is k x n, for k = min(m, n).

    The pivot is the first entry of largest magnitude in its column. A singular matrix leaves a zero on U's diagonal.
    """
    a = as_matrices("lu", a)
    m, n = a.shape[-2:]
    k = min(m, n)
    steps, width = blocking(k, block)
    height, length = max(m, steps * width), max(n, steps * width)
    with stage("lu"):
        # Which rows swap is known only at run time. So tiles hold whole columns, and a swap needs no exchange.
        columns = padded(transposed(as_stack(a)), length, height)
        order = in_rows((len(columns), 1, height), int32, "rows")
        order[...] = 0
        rewritten(order, _column_number)
        with repeat(steps) as step:
            rows_left, columns_left = height - step * width, length - step * width
            panel = Panel(transposed(columns), width)
            pivots = _factor_panel(panel, rows_left)
            _swap(columns, pivots)
            _swap(order, pivots)
            assign(columns[:, :width], transposed(panel.stack))
            if length > width:
                beside = columns[:, width:, :width]
                solved = substituted(panel.stack[:, :width], beside, lower=True, unit_diagonal=True)
                upper = masked(solved, rows_before, columns_left - width)
                assign(beside, upper + masked(beside, rows_from, columns_left - width))
                if height > width:
                    lower = masked(panel.stack[:, width:], rows_before, rows_left - width)
                    subtract_product(columns[:, width:, width:], upper, transposed(lower))
            roll(columns, -width, -width)
            roll(order, 0, -width)
        roll(columns, steps * width, steps * width)
        roll(order, 0, steps * width)
        both = transposed(columns)
        return (
            copied(order[:, 0, :m].reshape(*a.shape[:-2], m)),
            like(a, rewritten(masked(both[:, :m, :k], lower_triangle), ones_on_diagonal_from)),
            like(a, masked(both[:, :k, :n], upper_triangle)),
        )


def _column_number(value: Any, i: Any, j: Any, _: Any) -> Any:
    return j


def _factor_panel(panel: Panel, rows_left: Tensor) -> Tensor:
    """Gives, for each matrix, the row with which each of the first rows was swapped."""
    width = panel.boxes.shape[2]
    pivots = panel.beside(width, name="pivots", dtype=int32)
    with repeat(width) as column:
        offers, tops = panel.beside(width + 2, name="pivot candidates"), panel.beside(width, name="diagonal row")
        offer_pivot(offers, tops, panel.boxes, column, rows_left, panel.parts)
        eliminate(panel.boxes, pivots, panel.shared(offers, panel.parts), panel.shared(tops, 1), column, rows_left)
    return panel.of_first_parts(pivots)


def _swap(columns: Tensor, pivots: Tensor) -> None:
    count, length, height = columns.shape
    width = pivots.shape[1]
    for_each = fetch(pivots, corners((count, length), (1, 1)) * (1, 0), (1, width), "pivots")
    swap_rows(columns.reshape(-1, height), for_each.reshape(-1, width))


@codelet
def offer_pivot(offers: Out, tops: Out, boxes: In, column: In, rows_left: In, parts: int) -> None:
    """An offer is a box's best row, then the size of its pivot, then its number."""
    _, height, width = boxes.shape
    first = first_row(boxes, parts)
    for box in range(len(boxes)):
        best, largest = column, -1.0
        for i in range(max(column - first, 0), min(rows_left - first, height)):
            size = abs(boxes[box, i, column])
            if size > largest:
                best, largest = i, size
        copy_row(offers[box], boxes[box, best], width)
        offers[box, width], offers[box, width + 1] = largest, first + best
        copy_row(tops[box], boxes[box, column], width)


@codelet(kind="workers")
def eliminate(boxes: InOut, pivots: InOut, offers: In, tops: In, column: In, rows_left: In) -> None:
    (_, height, width), parts = boxes.shape, offers.shape[1]
    first = first_row(boxes, parts)
    for box in range(len(boxes)):
        winner = 0
        for part in range(1, parts):
            winner = part if offers[box, part, width] > offers[box, winner, width] else winner
        pivot_row = offers[box, winner]
        swapped = int(pivot_row[width + 1])
        if worker_id() == 0:
            pivots[box, column] = swapped
        for i in worker_range(min(rows_left - first, height)):
            row = boxes[box, i]
            if first + i == column:
                copy_row(row, pivot_row, width)
            elif first + i > column and pivot_row[column] != 0:
                if first + i == swapped:
                    copy_row(row, tops[box, 0], width)
                factor = row[column] = row[column] / pivot_row[column]
                for j in range(column + 1, width):
                    row[j] -= factor * pivot_row[j]


@codelet(kind="workers")
def swap_rows(columns: InOut, pivots: In) -> None:
    for j in worker_range(len(columns)):
        for i in range(pivots.shape[1]):
            other = pivots[j, i]
            columns[j, i], columns[j, other] = columns[j, other], columns[j, i]
