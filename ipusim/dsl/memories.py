"""Tensors in host and remote memory, and copies between them and the tiles."""

import math
import operator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ipusim.dsl.elementwise import apply, constant, host_array
from ipusim.dsl.mappings import Mapping, Shape, layout_of
from ipusim.dsl.program import current, refuse
from ipusim.dsl.view import View, arranged, declare, scatter
from ipusim.ir.layout import Layout
from ipusim.ir.program import Transfer, Variable
from ipusim.ir.types import FLOAT32, INT64, DType, DTypeLike, as_dtype

if TYPE_CHECKING:
    from ipusim.dsl.tensors import Tensor


class _OffTile(View):
    def __repr__(self) -> str:
        return f"<{type(self).__name__} '{self.name}' {self.dtype}{list(self.shape)}>"

    def __getitem__(self, key: Any, *_: Any) -> Any:
        raise refuse(
            f"'{self.name}' is in {self._storage.space} memory, so it is copied rather than indexed. Use "
            "x.to_tiles(offset=i, rows=n) to read rows, and copy(rows, x, offset=i) to write them."
        )

    __setitem__ = __getitem__

    def to_tiles(self, mapping: Mapping | None = None, *, offset: Any = 0, rows: int | None = None) -> "Tensor":
        """A copy on the tiles: of everything, or of `rows` rows from `offset` on, which may be a scalar tensor."""
        from ipusim.dsl.tensors import Tensor

        shape = self.shape if rows is None else (rows, *self.shape[1:])
        origin = self._storage.layout if mapping is None and rows is None else None
        layout = origin if origin and not origin.replicated else layout_of(mapping, shape)
        target = Tensor(declare(self.name, self.dtype, layout, shape))
        copy(self, target, offset)
        return target


class HostTensor(_OffTile):
    """An array in the host's memory."""

    def to_remote(self) -> "RemoteTensor":
        """A copy in remote memory."""
        return to_remote(self)


class RemoteTensor(_OffTile):
    """An array in the DDR memory beside the IPUs."""

    def to_host(self) -> HostTensor:
        """A copy in host memory."""
        return to_host(self)


def host_tensor(
    data: Any = None, dtype: DTypeLike | None = None, *, shape: Any = None, name: str = "host"
) -> HostTensor:
    """Host memory that holds `data`, or zeros of the given `shape`, at the start of each run."""
    return HostTensor(_off_tile("host", data, dtype, shape, name))


def remote_tensor(
    data: Any = None, dtype: DTypeLike | None = None, *, shape: Any = None, name: str = "remote"
) -> RemoteTensor:
    """Remote memory that holds `data`, or zeros of the given `shape`, at the start of each run."""
    return RemoteTensor(_off_tile("remote", data, dtype, shape, name))


def to_remote(source: View) -> RemoteTensor:
    return RemoteTensor(_copied("remote", source))


def to_host(source: View) -> HostTensor:
    return HostTensor(_copied("host", source))


def _copied(space: Literal["host", "remote"], source: View) -> Variable:
    # The layout is only remembered, so that `to_tiles` can bring the elements back to where they were.
    target = current()._variable(source.name, source.dtype, source._layout(), source.shape, space)
    copy(source, _OffTile(target))
    return target


def copy(source: View, target: View, offset: Any = 0) -> None:
    """Copy between tile, host and remote memory.

    If one side has fewer rows, it is copied whole, from or to row `offset` of the other, which must be off the tiles.
    The offset may be a scalar tensor.
    """
    if not isinstance(source, View) or not isinstance(target, View):
        raise refuse("copy takes two tensors. Wrap a NumPy array in host_tensor(array).")
    if source._storage.space == target._storage.space == "tile":
        raise refuse("both tensors are on the tiles. Write `target[...] = source`.")
    if source.dtype is not target.dtype or source.shape[1:] != target.shape[1:]:
        raise refuse(f"cannot copy {source!r} to {target!r}: they need the same type and the same shape of row.")
    small, large = sorted((source, target), key=lambda view: (view.size, view._storage.space != "tile"))
    if large._storage.space == "tile":
        raise refuse(f"{large!r} has more rows than {small!r}. Copy a slice of it.")
    start: Variable | int
    if isinstance(offset, View):
        if offset.size != 1 or not offset.dtype.is_integer:
            raise refuse(f"an offset is one integer, not {offset!r}.")
        start = arranged(View(apply("cast", offset, dtype=INT64)), Layout.everywhere(1))
    else:
        start = operator.index(offset)
        if start < 0 or start * math.prod(small.shape[1:]) + small.size > large.size:
            raise refuse(f"{small!r} does not fit in {large!r} at row {start}.")
    landing = (
        target._variable if target._is_whole else declare(target.name, target.dtype, target._layout(), target.shape)
    )
    row = math.prod(small.shape[1:])
    current()._emit(Transfer(arranged(source), landing, start, row))
    if not target._is_whole:
        scatter(View(landing), target._variable, target._elements())


def as_shape(shape: Any) -> Shape:
    try:
        lengths = tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)
    except TypeError:
        raise refuse(f"a shape is an integer or a tuple of integers, not {shape!r}.") from None
    if any(length < 0 for length in lengths):
        raise refuse(f"shape {lengths} has a negative length.")
    return lengths


def _off_tile(space: Literal["host", "remote"], data: Any, dtype: DTypeLike | None, shape: Any, name: str) -> Variable:
    if (data is None) == (shape is None):
        raise refuse(f"a {space} tensor takes either data or shape=.")
    element: DType | None = None if dtype is None else as_dtype(dtype)
    if data is None:
        shape = as_shape(shape)
        variable = current()._variable(name, element or FLOAT32, Layout.everywhere(math.prod(shape)), shape)
    else:
        array = host_array(data, element)
        variable = constant(array, element or as_dtype(array.dtype), Layout.everywhere(array.size), name)
    variable.space = space
    return variable
