"""Incomplete factorisations of each tile's diagonal block."""

from typing import Any, Literal

import numpy as np

from ipusim.dsl import (
    DType,
    In,
    InOut,
    Out,
    Tensor,
    bool_,
    codelet,
    float32,
    int32,
    scalar,
    while_,
    worker_range,
)
from ipusim.dsl.program import current

from ..config import Multicolor, SolverConfig, option, register_solver
from ..operators.columns import Vector, parts, scalar_type
from ..operators.products import load, minus_products, store
from ..operators.storage import Updates
from ..tiling.patterns import Rows
from .fill import Filled
from .levels import MULTICOLOR_HELP, levels_if, visit_rows
from .pivots import halt_on_zero_pivot
from .probe import fill_erratically
from .solver import Correction

# A pivot is zero if it is this small beside the terms that it is the sum of: all its digits are rounding errors.
_NOISE = {"float32": 2.0**-22, "twofloat32": 2.0**-44, "float64": 2.0**-50}
# With shifts, a pivot must keep the sign of its diagonal entry and this much of its size. These are heuristic.
_HEALTHY = 1e-4
# To be stable, M^-1 A must enlarge no element of a probe, whose elements are up to 1/2, more than tenfold.
_STABLE = 5.0
_FIRST_SHIFT = 1e-3
_SHIFT_GROWTH = 3
_MAX_TRIES = 13


@register_solver("ILU")
class ILU(Correction):
    """M = L U, where L and U have the pattern of A and L U equals A on that pattern. ILU(k) widens it by `Filled`.

    DILU changes only the diagonal, M = (D + L_A) D^-1 (D + U_A), and so stores one number a row. Both drop couplings
    to other tiles. They eliminate in the user's row order, but execute in level order, which gives the same values.

    With shifted pivots, a tile whose factorisation fails tries again with its diagonal enlarged by a growing factor
    (Manteuffel 1980). A pivot that is zero even so is replaced by its row's largest entry. Healthy pivots can still
    give triangular solves that grow exponentially (Elman 1986); stable pivots count that as a failure too.
    """

    class Config(SolverConfig):
        diagonal_based: bool = option(False, "DILU in place of ILU(0).")
        fill_level: int = option(0, "The k of ILU(k): keep the fill that this many eliminations make.", ge=0, le=100)
        factorize_multicolor: Multicolor = option("auto", MULTICOLOR_HELP)
        solve_multicolor: Multicolor = option("auto", MULTICOLOR_HELP)
        pivots: Literal["strict", "shifted", "stable"] = option(
            "strict", "Stop at a zero pivot; shift the diagonal until pivots are healthy; or until solves are stable."
        )

    needs_entries = True
    handles_columns = True

    def setup(self) -> None:
        self._filled = self._with_fill() if self.config.fill_level else None
        self.blocks = self._filled.matrix if self._filled else self.A
        """The matrix whose tile-local entries have the pattern of the factors."""
        A = self.blocks
        # Float16 is enough to hold the factors, but not to compute them.
        self.real = scalar_type(self.dtype)
        self.inverse = self.vector("inverse pivots", dtype=self.real)
        self.work = None
        if not self.config.diagonal_based:
            self.work = A.scratch(A.patterns.local.entry_counts, self.real, "ILU work")
            self.lower = self._triangle("L", A.schedule.lower)
            self.upper = self._triangle("U", A.schedule.upper)
        failed = A.vector(bool_, "ILU failed pivots")
        if self.config.pivots != "strict":
            self._factorise_with_shifts(failed)
        else:
            self._factorise(failed, None)
            halt_on_zero_pivot(self, failed)

    def correct(self, z: Vector, r: Vector) -> None:
        A = self.blocks
        levels = levels_if(self.config.solve_multicolor, A, self.context)
        if self.config.diagonal_based:
            local = (A.values(self.dtype).local, *A.local_index)
            dilu_solve(parts(z), parts(r), self.inverse, local, A.lower_lengths, A.row_order, levels)
        else:
            ilu_solve(parts(z), parts(r), self.inverse, self.lower, self.upper, A.row_order, levels)

    def updates(self) -> Updates:
        if self._filled:
            yield from self._filled.updates()

    def _with_fill(self) -> Filled:
        if self.config.diagonal_based:
            raise self.refusal("cannot be diagonalBased and have a fillLevel. Leave one out.")
        self.context.did_on_host("ILU's fill")
        return Filled(self.A, self.config.fill_level, self.context.changeable, current().machine.tile_bytes)

    def _factorise(self, failed: Tensor, shift: Tensor | None) -> None:
        A = self.blocks
        factorise(
            self.inverse,
            self.work,
            failed,
            A.stored_diagonal(self.dtype),
            (A.values(self.dtype).local, *A.local_index),
            A.lower_lengths,
            None if self.config.diagonal_based else A.ranks,
            shift,
            A.row_order,
            levels_if(self.config.factorize_multicolor, A, self.context),
            self.real,
            _NOISE[str(self.real)],
        )
        if not self.config.diagonal_based:
            for (values, _, starts), upper in ((self.lower, False), (self.upper, True)):
                pack_triangle(values, starts, self.work, A.local_index.starts, A.lower_lengths, A.row_order, upper)

    def _factorise_with_shifts(self, failed: Tensor) -> None:
        A = self.blocks
        shift, raised = (A.scratch(np.minimum(A.patterns.local.counts, 1), t, "ILU shift") for t in (float32, bool_))
        shift[...] = 0
        probe = self.vector("probe") if self.config.pivots == "stable" else None
        if probe is not None:
            fill_erratically(probe)
            image = A @ probe
            A.subtract_boundary(image, probe)
        tries = scalar(0, int32)
        again = scalar(True)
        with while_(lambda: again):
            self._factorise(failed, shift)
            if probe is not None:
                self.correct(probe, image)
            raise_shift(shift, raised, failed, A.stored_diagonal(self.dtype), probe)
            tries += 1
            again[...] = raised.any() & (tries < _MAX_TRIES)
        channel = f"{self.path}:shift"
        self.context.shift_channels.append(channel)
        self.context.record(channel, (shift > 0).astype(int32).sum(), shift.max(), failed.astype(int32).sum())

    def _triangle(self, name: str, rows: Rows) -> tuple[Tensor, ...]:
        return self.blocks.scratch(rows.entry_counts, self.dtype, f"ILU {name}"), *self.blocks.row_index(rows, name)


@codelet(kind="supervisor")
def factorise(
    inverse: InOut,
    work: InOut,
    failed: Out,
    diagonal: In,
    local: In,
    lower_lengths: In,
    ranks: In,
    shift: In,
    order: In,
    levels: In,
    real: DType,
    noise: float,
) -> None:
    """Row-wise elimination. `work` gets the entries of L and U in the places of A's; DILU has none."""
    values, columns, starts = local

    def eliminate(k: int, i: int) -> None:
        first, last = starts[i], starts[i + 1]
        pivot = real(diagonal[i]) if shift is None else real(diagonal[i]) * (1 + shift[0])
        terms = abs(float32(pivot))
        if work is not None:
            for entry in range(first, last):
                work[entry] = values[entry]
        entries = values if work is None else work
        for entry in range(first, first + lower_lengths[i]):
            j = columns[entry]
            multiplier = entries[entry] * inverse[j]
            if work is not None:
                work[entry] = multiplier
            match = entry + 1
            for above in range(starts[j] + lower_lengths[j], starts[j + 1]):
                column = columns[above]
                if column == i:
                    product = multiplier * entries[above]
                    pivot -= product
                    terms += abs(float32(product))
                elif work is not None:
                    while match < last and ranks[columns[match]] < ranks[column]:
                        match += 1
                    if match < last and columns[match] == column:
                        work[match] -= multiplier * work[above]
        size = abs(float32(pivot))
        bad = not (size > noise * terms and np.isfinite(1 / size))
        if shift is not None:
            bad = bad or float32(pivot) * np.sign(float32(diagonal[i])) < _HEALTHY * abs(float32(diagonal[i]))
        if bad:
            pivot = real(_substitute_pivot(diagonal[i], values, first, last))
        failed[i] = bad
        inverse[i] = 1 / pivot

    visit_rows(order, levels, False, eliminate)


def _substitute_pivot(diagonal: Any, values: In, first: int, last: int) -> Any:
    largest = abs(float32(diagonal))
    for entry in range(first, last):
        largest = max(largest, abs(float32(values[entry])))
    largest = largest if largest > 0 else 1.0
    return -largest if diagonal < 0 else largest


@codelet
def raise_shift(shift: InOut, raised: Out, failed: In, diagonal: In, probe: In) -> None:
    """Enlarging the diagonal cannot help a row whose diagonal is zero."""
    needed = False
    for i in range(len(failed)):
        unhealthy = failed[i] or (probe is not None and not abs(probe[i]) < _STABLE)
        needed = needed or (unhealthy and diagonal[i] != 0)
    raised[0] = needed
    if needed:
        shift[0] = max(_FIRST_SHIFT, _SHIFT_GROWTH * shift[0])


@codelet(kind="workers")
def pack_triangle(
    packed: Out, packed_starts: In, work: In, starts: In, lower_lengths: In, order: In, upper: bool
) -> None:
    for k in worker_range(len(order)):
        i = order[len(order) - 1 - k if upper else k]
        offset = starts[i] + (lower_lengths[i] if upper else 0) - packed_starts[k]
        for entry in range(packed_starts[k], packed_starts[k + 1]):
            packed[entry] = work[entry + offset]


@codelet(kind="supervisor")
def ilu_solve(zs: Out, rs: In, inverse: In, lower: In, upper: In, order: In, levels: In) -> None:
    def forward(k: int, i: int) -> None:
        values, columns, starts = lower
        store(zs, i, minus_products(load(rs, i), values, columns, zs, starts[k], starts[k + 1]))

    def backward(k: int, i: int) -> None:
        values, columns, starts = upper
        totals = minus_products(load(zs, i), values, columns, zs, starts[k], starts[k + 1])
        store(zs, i, _times(totals, inverse[i]))

    visit_rows(order, levels, False, forward)
    visit_rows(order, levels, True, backward)


@codelet(kind="supervisor")
def dilu_solve(zs: Out, rs: In, inverse: In, local: In, lower_lengths: In, order: In, levels: In) -> None:
    values, columns, starts = local

    def forward(k: int, i: int) -> None:
        totals = minus_products(load(rs, i), values, columns, zs, starts[i], starts[i] + lower_lengths[i])
        store(zs, i, _times(totals, inverse[i]))

    def backward(k: int, i: int) -> None:
        totals = minus_products([0.0 for _ in zs], values, columns, zs, starts[i] + lower_lengths[i], starts[i + 1])
        for z, change in zip(zs, _times(totals, inverse[i]), strict=True):
            z[i] += change

    visit_rows(order, levels, False, forward)
    visit_rows(order, levels, True, backward)


def _times(values: Any, factor: Any) -> Any:
    return [value * factor for value in values]
