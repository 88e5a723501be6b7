"""Moving small levels to one IPU, where a superstep waits for no link and no global sync."""

from dataclasses import dataclass

import numpy as np

from ipusim.dsl.program import current

# With up to this many rows on each tile of an IPU, a product there is quicker than one exchange between IPUs.
_ROWS_PER_TILE = 4


@dataclass(frozen=True)
class Gathering:
    """Levels of at most `rows` rows go to the first IPU. Within an IPU, fewer tiles would only compute for longer."""

    rows: int
    tiles: int
    tiles_per_ipu: int

    @staticmethod
    def for_program(rows: int | None) -> "Gathering":
        program = current()
        tiles_per_ipu = program.machine.tiles_per_ipu
        return Gathering(_ROWS_PER_TILE * tiles_per_ipu if rows is None else rows, program.tiles, tiles_per_ipu)

    def __call__(self, owners: np.ndarray) -> np.ndarray:
        """The tiles for a level's rows, given those of their roots. Neighbours stay neighbours."""
        if not 0 < len(owners) <= self.rows or owners.max() < self.tiles_per_ipu:
            return owners
        return (owners.astype(np.int64) * self.tiles_per_ipu // self.tiles).astype(owners.dtype)
