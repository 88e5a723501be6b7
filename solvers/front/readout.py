"""How to read the outputs and records of a solve's program.

A checkpoint stores this beside the program. A later release that resumes it then needs no knowledge of how this one
ordered and scaled the system. So fields may be added, with defaults, but never removed or changed.
"""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from ..methods.logs import Level, Records
from ..methods.pivots import NO_ROW, ROW_BITS
from ..operators.matrix import Matrix
from ..words import counted
from .program import SolveProgram, lane_suffix
from .system import System


@dataclass(frozen=True)
class Readout:
    order: np.ndarray | None
    """The user's row at each place of an output. None if there are no outputs."""
    rows_per_tile: np.ndarray
    row_order: np.ndarray | None
    """The user's equation in each row, if they were permuted."""
    element_exponents: np.ndarray | int
    """Element i of column j is multiplied by 2 to the power of element_exponents[i] - column_exponents[j]."""
    column_exponents: list[int]
    levels: list[list[Any]] = field(default_factory=list)
    """The path and type of each solver that watches a residual, and whether it is a Krylov method."""
    root: str = ""
    fixed_iterations: int = 0
    pivot_channels: dict[str, bool] = field(default_factory=dict)
    """The records of zero pivots, each with whether its rows are the user's own."""
    shift_channels: list[str] = field(default_factory=list)
    host_setups: list[str] = field(default_factory=list)

    @staticmethod
    def of(built: SolveProgram, system: System, fetch: bool) -> "Readout":
        nest = built.nest
        common: dict[str, Any] = {
            "order": system.tiled.distribution.order if fetch else None,
            "rows_per_tile": built.matrix.rows_per_tile,
            "row_order": system.scaling.row_order,
            "column_exponents": [int(vectors.exponent) for vectors in built.vectors],
        }
        if nest is None:
            return Readout(**common, element_exponents=-system.scaling.rows)
        context = nest.context
        logs = [log for _, log in sorted(context.logs.items()) if not log.suffix]

        def has_users_rows(matrix: object) -> bool:
            return isinstance(matrix, Matrix) and matrix.distribution is built.matrix.distribution

        return Readout(
            **common,
            element_exponents=system.scaling.columns,
            levels=[[log.path, log.config.type, log.krylov] for log in logs],
            root=context.root,
            fixed_iterations=nest.fixed_iterations,
            pivot_channels={channel: has_users_rows(matrix) for channel, matrix in context.pivot_channels.items()},
            shift_channels=list(context.shift_channels),
            host_setups=list(context.host_setups),
        )

    @staticmethod
    def from_notes(notes: dict[str, Any]) -> "Readout":
        return Readout(**{each.name: notes[each.name] for each in fields(Readout) if each.name in notes})

    def vector(self, stored: np.ndarray, column: int) -> np.ndarray:
        """An output in the user's order and units."""
        vector = np.empty(len(stored))
        vector[self.order] = stored
        with np.errstate(over="ignore"):
            return np.ldexp(vector, self.element_exponents - self.column_exponents[column], out=vector)

    def read_levels(self, records: Records, column: int) -> list[Level]:
        return [Level.read(records, path, kind, krylov, lane_suffix(column)) for path, kind, krylov in self.levels]

    def zero_pivot(self, records: Records) -> tuple[str, int | None]:
        """Where the first zero pivot is, in words and as the user's row."""
        for channel, has_users_rows in self.pivot_channels.items():
            ((code,),) = records[channel]
            if code == NO_ROW:
                continue
            if not has_users_rows or self.order is None:
                return " on a coarse multigrid level" if ".smoother[" in channel else f" in '{channel[:-6]}'", None
            tile, place = divmod(int(code), 1 << ROW_BITS)
            row = self.order[self.rows_per_tile[:tile].sum() + place]
            row = int(row if self.row_order is None else self.row_order[row])
            return f" in row {row + 1} (counting from 1)", row
        return "", None

    def shift_notes(self, records: Records) -> list[str]:
        notes = []
        for channel in self.shift_channels:
            ((tiles, shift, replaced),) = records[channel]
            if tiles:
                notes.append(f"ILU shifted the diagonal by up to {shift:.1%} on {counted(tiles, 'tile')}.")
            if replaced:
                notes.append(f"ILU shifted {counted(replaced, 'zero pivot')} to the size of the row.")
        return notes
