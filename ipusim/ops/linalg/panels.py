"""The leading columns of a stack, split by rows over several tiles, while LU or QR goes through them one by one."""

import math
from typing import Any

from ipusim.dsl import DType, Tensor, current_program, tile_id
from ipusim.ops._boxes import corners, empty_boxes, fetch
from ipusim.ops._splitting import ceil_div


class Panel:
    """Each matrix has `parts` boxes of rows. The first holds all of the diagonal block."""

    def __init__(self, stack: Tensor, width: int) -> None:
        self._count, self._height, _ = stack.shape
        # For each column a tile works through its rows and hears a row from every part, so the two are balanced.
        wanted = max(min(math.isqrt(4 * self._height), current_program().tiles // self._count), 1)
        share = max(ceil_div(self._height, wanted), width)
        self.parts = ceil_div(self._height, share)
        origins = corners((self._count, self._height, 1), (1, share, 1))
        self._matrix_of_box = origins * (1, 0, 0)
        self.boxes = fetch(stack, origins, (1, share, width), "panel").reshape(-1, share, width)

    @property
    def stack(self) -> Tensor:
        return self.boxes.reshape(self._count, -1, self.boxes.shape[2])[:, : self._height]

    def beside(self, *shape: int, name: str, dtype: DType | None = None) -> Tensor:
        """An array for each box, on its tile."""
        return empty_boxes(len(self.boxes), shape, dtype or self.boxes.dtype, name)

    def of_first_parts(self, arrays: Tensor) -> Tensor:
        return arrays[:: self.parts]

    def shared(self, rows: Tensor, parts: int) -> Tensor:
        """For each box, the rows that the first `parts` boxes of its matrix have made."""
        width = rows.shape[1]
        heard = fetch(rows.reshape(self._count, -1, width), self._matrix_of_box, (1, parts, width), rows.name)
        return heard.reshape(-1, parts, width)


def first_row(boxes: Any, parts: int) -> Any:
    """In a codelet, the row of the matrix at which this tile's boxes start. Tiles have several only if `parts` is 1."""
    return tile_id() % parts * boxes.shape[1]


def copy_row(target: Any, source: Any, length: int) -> None:
    for j in range(length):
        target[j] = source[j]
