"""Tensors on the tiles, with the interface of a NumPy array, and tensors in host and remote memory.

Each of the three kinds can be copied into the others, so they are declared together.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from types import EllipsisType
from typing import Any, cast

import numpy as np

from ipusim import hooks
from ipusim.dsl import elementwise, indexing, memories
from ipusim.dsl.bundles import Bundle
from ipusim.dsl.mappings import Mapping, layout_of
from ipusim.dsl.operators import Operators, clip
from ipusim.dsl.program import element_type, refuse
from ipusim.dsl.reductions import Axis, Per, reduce
from ipusim.dsl.view import View, arranged, gather
from ipusim.errors import TraceError
from ipusim.ir.types import BOOL, FLOAT16, DTypeLike

# NumPy functions that tensors implement. Only modules of this package add entries, so that what a tensor can do never
# depends on what else has been imported.
NUMPY_FUNCTIONS: dict[Any, Callable[..., Any]] = {}
_NOT_YET = "a tensor has no value until the program runs"


def _in_place(name: str) -> Callable[["Tensor", Any], "Tensor"]:
    def update(self: "Tensor", other: Any) -> "Tensor":
        result = self._apply(name, self, other)
        if result.dtype.is_float and not self.dtype.is_float:
            raise refuse(f"'{name}' gives {result.dtype}, which does not fit '{self.name}' ({self.dtype}) in place.")
        self[...] = result
        return self

    return update


def _reduction(op: str, doc: str) -> Callable[..., "Tensor"]:
    def method(
        self: "Tensor", axis: Axis = None, *, dtype: DTypeLike | None = None, keepdims: bool = False, per: Per = None
    ) -> "Tensor":
        return Tensor(*reduce(op, self if dtype is None else self.astype(dtype), axis, keepdims, per))

    method.__doc__ = f'{doc}, over everything, along `axis`, or `per` "ipu", "tile" or "worker".'
    return method


class Tensor(View, Operators):
    """An array in tile memory. Operations on it add steps to the program that is being traced.

    As in NumPy, an expression gives a new tensor, a slice is a view, and `x[...] = value` writes in place.

    >>> with ipu.Program(tiles=2) as program:
    ...     x = ipu.arange(6).reshape(2, 3)
    ...     x[:, 0] = -1
    ...     ipu.output("sums", x.sum(axis=1))
    >>> ipu.run(program)["sums"].tolist()
    [2, 8]
    """

    def __repr__(self) -> str:
        layout = self._storage.layout
        place = "replicated" if layout.replicated else f"on {len(layout.tiles)} tiles"
        return f"<Tensor '{self.name}' {self.dtype}{list(self.shape)}, {place}>"

    @property
    def mapping(self) -> Mapping:
        """Where this tensor's elements are, to make another like it."""
        layout = self._layout()
        return Mapping(lambda shape: layout)

    @property
    def is_replicated(self) -> bool:
        """Whether every tile holds all of it."""
        return self._is_replicated

    def window(self) -> tuple["Tensor", int, tuple[int, ...]]:
        """The flat tensor that this is a view of, and the view's offset and strides in it, counted in elements."""
        base = Tensor(self._variable, (self._storage.layout.size,))
        base._block = self._block
        whole = tuple(math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim))
        return base, self._offset, whole if self._strides is None else self._strides

    def owners(self) -> np.ndarray:
        """The tile that holds each element."""
        if self._is_replicated:
            raise refuse(f"'{self.name}' is replicated, so every tile holds all of it.")
        return self._layout().owners().reshape(self.shape)

    def remap(self, mapping: Mapping) -> "Tensor":
        """A copy with another mapping."""
        moved = Tensor(arranged(self, layout_of(mapping, self.shape)), self.shape)
        return moved.copy() if moved._storage == self._storage else moved

    def to_remote(self) -> "RemoteTensor":
        """A copy in remote memory."""
        return RemoteTensor(memories.copied_off_tiles(self, "remote"))

    def to_host(self) -> "HostTensor":
        """A copy in host memory."""
        return HostTensor(memories.copied_off_tiles(self, "host"))

    def fill(self, value: Any) -> None:
        """Set every element to `value`, in place."""
        self[...] = value

    def copy(self) -> "Tensor":
        """A new tensor with the same values, on the same tiles."""
        return Tensor(elementwise.copied(self))

    def astype(self, dtype: DTypeLike) -> "Tensor":
        """A copy with the values converted to another type."""
        return Tensor(elementwise.apply("cast", self, dtype=element_type(dtype)))

    def view(self, dtype: DTypeLike) -> "Tensor":
        """A copy with the same bits, read as another type of the same width."""
        return Tensor(elementwise.apply("bitcast", self, dtype=element_type(dtype)))

    def reshape(self, *shape: Any) -> "Tensor":
        """A view with another shape, or a copy if the strides allow no view."""
        wanted = shape[0] if len(shape) == 1 else shape
        try:
            return self._derive(lambda probe: probe.reshape(wanted, copy=False))
        except ValueError as error:
            if self._is_whole:
                raise refuse(f"'{self.name}': {error}.") from None
        return Tensor(arranged(self)).reshape(wanted)

    def ravel(self) -> "Tensor":
        """The elements as a vector: a view if they are contiguous, and otherwise a copy."""
        probe = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), self.shape, self._strides or (0,) * self.ndim)
        is_contiguous = self._is_whole or probe.flags.c_contiguous
        source = self if is_contiguous else Tensor(arranged(self))
        return source.reshape(-1)

    def flatten(self) -> "Tensor":
        """A copy of the elements as a vector."""
        return self.copy().ravel()

    def transpose(self, *axes: Any) -> "Tensor":
        """A view with the axes in this order, by default reversed."""
        return self._rearranged(lambda probe: probe.transpose(*axes))

    permute = transpose
    T = property(transpose, doc="A view with the axes reversed.")

    def squeeze(self, axis: Axis = None) -> "Tensor":
        """A view without axes of length 1."""
        return self._rearranged(lambda probe: probe.squeeze(axis))

    def swapaxes(self, first: int, second: int) -> "Tensor":
        """A view with two axes exchanged."""
        return self._rearranged(lambda probe: probe.swapaxes(first, second))

    sum = _reduction("add", "The sum")
    prod = _reduction("multiply", "The product")
    min = _reduction("minimum", "The least value")
    max = _reduction("maximum", "The greatest value")
    all = _reduction("logical_and", "Whether all are true")
    any = _reduction("logical_or", "Whether any is true")
    sum_of_squares = _reduction("square_add", "The sum of squares")
    clip = clip

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None) -> "Tensor":
        """Running sums; see `ops.cumsum`."""
        return cast(Tensor, hooks.load_op("cumsum")(self, axis, dtype))

    def cumprod(self, axis: int | None = None, dtype: DTypeLike | None = None) -> "Tensor":
        """Running products; see `ops.cumprod`."""
        return cast(Tensor, hooks.load_op("cumprod")(self, axis, dtype))

    def mean(self, axis: Axis = None, *, keepdims: bool = False) -> "Tensor":
        """The mean, over everything or along `axis`. Integers give float32."""
        wide = self._at_least_float32()
        total = wide.sum(axis, keepdims=keepdims)
        mean: Tensor = total / (self.size // total.size if total.size else 1)
        return mean.astype(self.dtype) if self.dtype.is_float else mean

    def var(self, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> "Tensor":
        """The variance: the sum of squared deviations from the mean, over n - `ddof`."""
        variance = self._wide_variance(axis, ddof, keepdims)
        return variance.astype(self.dtype) if self.dtype.is_float else variance

    def std(self, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> "Tensor":
        """The standard deviation, which is the square root of `var`."""
        if self.dtype is not FLOAT16:
            return self._apply("sqrt", self.var(axis, ddof=ddof, keepdims=keepdims))
        # A variance can overflow or underflow float16 when its root does not.
        return self._apply("sqrt", self._wide_variance(axis, ddof, keepdims)).astype(FLOAT16)

    def _at_least_float32(self) -> "Tensor":
        return self if self.dtype.is_float and self.dtype.itemsize > 2 else self.astype(float)

    def _wide_variance(self, axis: Axis, ddof: int, keepdims: bool) -> "Tensor":
        """The variance, in float32 at least."""
        wide = self._at_least_float32()
        total = (wide - wide.mean(axis, keepdims=True)).sum_of_squares(axis, keepdims=keepdims)
        variance: Tensor = total / (self.size // total.size - ddof if total.size else 1)
        return variance

    def __getitem__(self, key: Any) -> "Tensor":
        if found := self._run_time_index(key):
            view, axis, index, rest = found
            picked = Tensor(*indexing.pick(view, axis, index))
            return picked[rest] if rest else picked
        if not _is_basic(key):
            return Tensor(gather(self._variable, self._chosen(key)))
        view = self._sliced(key)
        # NumPy gives a single element by value, so a later write to the tensor must not change it.
        by_value = not view.shape and Ellipsis not in _parts(key)
        return view.copy() if by_value else view

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, Tensor) and key.dtype is BOOL and key.shape == self.shape[: key.ndim]:
            if math.prod(elementwise.given_shape(value)) != 1:
                raise refuse("a mask takes one value. For more, write `x[...] = np.where(mask, y, x)`.")
            chosen = Tensor(elementwise.apply("cast", value, dtype=self.dtype))
            new_axes = [None] * (self.ndim - key.ndim)
            self[...] = self._apply("where", key[(..., *new_axes)], chosen, self)
            return
        if found := self._run_time_index(key):
            view, axis, index, rest = found
            if rest:
                changed = Tensor(*indexing.pick(view, axis, index))
                changed[rest] = value
                value = changed
            indexing.place(view, axis, index, value)
            return
        if not _is_basic(key):
            elementwise.assign(self, value, self._chosen(key))
            return
        target = self._sliced(key)
        # `x[a:b] += y` ends by assigning the view to itself.
        if not (isinstance(value, View) and _window(value) == _window(target)):
            elementwise.assign(target, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        raise refuse(
            f"{_NOT_YET}, so Python's if, while, and, or, not, min and max cannot test it. Write "
            "`with if_(condition):` or `with while_(lambda: condition):`, combine conditions with &, | and ~, and "
            "choose values with np.where."
        )

    def __index__(self) -> int:
        raise refuse(f"{_NOT_YET}. To loop a computed number of times, write `with repeat(count):`.")

    def __float__(self) -> float:
        raise refuse(f"{_NOT_YET}. Use NumPy's functions rather than those of math, or read it with output(name, x).")

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise refuse(f"{_NOT_YET}. Read it with output(name, x) or callback(function, x).")

    def __format__(self, spec: str) -> str:
        raise refuse(f'{_NOT_YET}, so it cannot go in an f-string. Write ipusim.print("x = {{}}", x).')

    def dot(self, other: Any) -> Any:
        """The product with a vector or a matrix, as `np.dot`."""
        return NUMPY_FUNCTIONS[np.dot](self, other)

    def __matmul__(self, other: Any) -> Any:
        if getattr(other, "__array_ufunc__", True) is None:
            return NotImplemented
        return NUMPY_FUNCTIONS[np.matmul](self, other)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in NUMPY_FUNCTIONS:
            try:
                inspect.signature(NUMPY_FUNCTIONS[function]).bind(*args, **options)
            except TypeError as error:
                raise refuse(f"numpy.{function.__name__} on tensors: {error}.") from None
            return NUMPY_FUNCTIONS[function](*args, **options)
        return super().__array_function__(function, types, args, options)

    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("subtract"), _in_place("multiply")
    __itruediv__, __ifloordiv__, __imod__ = _in_place("divide"), _in_place("floor_divide"), _in_place("remainder")
    __iand__, __ior__, __ixor__ = _in_place("bitwise_and"), _in_place("bitwise_or"), _in_place("bitwise_xor")
    __ipow__, __ilshift__, __irshift__ = _in_place("power"), _in_place("left_shift"), _in_place("right_shift")

    def _apply(self, name: str, *operands: Any) -> "Tensor":
        for operand in operands:
            if isinstance(operand, Bundle):
                return cast(Tensor, operand._apply(name, *operands))
        return Tensor(elementwise.apply(name, *operands))

    def _refuse(self, message: str) -> Exception:
        return refuse(message)

    def _rearranged(self, change: Callable[[np.ndarray], np.ndarray]) -> "Tensor":
        try:
            return self._derive(change)
        except (IndexError, ValueError) as error:
            raise refuse(f"'{self.name}' has shape {self.shape}: {error}.") from None

    def _sliced(self, key: Any) -> "Tensor":
        parts = _parts(key)
        return self._rearranged(lambda probe: probe[parts if Ellipsis in parts else (*parts, ...)])

    def _run_time_index(self, key: Any) -> "tuple[Tensor, int, View, tuple[Any, ...]] | None":
        """The view that the rest of the key makes, its first tensor's axis, that tensor, and a key for the others."""
        parts = _parts(key)
        if any(isinstance(end, View) for p in parts if isinstance(p, slice) for end in (p.start, p.stop, p.step)):
            raise refuse("a slice's length must be known while tracing. Use ipusim.ops.dynamic_slice.")
        indices = [part for part in parts if isinstance(part, View)]
        if not indices:
            return None
        plain = tuple(slice(None) if isinstance(part, View) else part for part in parts)
        if not _is_basic(plain):
            raise refuse("a tensor and an array cannot be indices together. Index in two steps.")
        view = self._sliced(plain)
        kept = [part for part in parts if not isinstance(part, int | np.integer)]
        # A part for each axis of the view: in x[0, ..., i] on four axes, they are [:, :, i].
        axes: list[Any] = []
        for part in kept:
            skipped = view.ndim - len(kept) + 1 if part is Ellipsis else 1
            axes += [part] if isinstance(part, View) else [slice(None)] * skipped
        axis = next(axis for axis, part in enumerate(axes) if isinstance(part, View))
        rest = (*axes[:axis], *axes[axis + 1 :]) if len(indices) > 1 else ()
        return view, axis, indices[0], rest

    def _chosen(self, key: Any) -> np.ndarray:
        try:
            return np.asarray(self._elements()[key])
        except TraceError:
            raise
        except (IndexError, ValueError) as error:
            raise refuse(f"'{self.name}' has shape {self.shape}: {error}.") from None


class _OffTile(View):
    """An array outside tile memory, which can only be copied."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} '{self.name}' {self.dtype}{list(self.shape)}>"

    def __getitem__(self, key: Any, *_: Any) -> Any:
        raise refuse(
            f"'{self.name}' is in {self._storage.space} memory, so it is copied rather than indexed. Use "
            "x.to_tiles(offset=i, rows=n) to read rows, and copy(rows, x, offset=i) to write them."
        )

    __setitem__ = __getitem__

    def to_tiles(self, mapping: Mapping | None = None, *, offset: Any = 0, rows: int | None = None) -> Tensor:
        """A copy on the tiles: of everything, or of `rows` rows from `offset` on, which may be a scalar tensor."""
        target = Tensor(memories.tile_variable_for(self, mapping, rows))
        memories.copy(self, target, offset)
        return target


class HostTensor(_OffTile):
    """An array in the host's memory."""

    def to_remote(self) -> "RemoteTensor":
        """A copy in remote memory."""
        return RemoteTensor(memories.copied_off_tiles(self, "remote"))


class RemoteTensor(_OffTile):
    """An array in the DDR memory beside the IPUs."""

    def to_host(self) -> HostTensor:
        """A copy in host memory."""
        return HostTensor(memories.copied_off_tiles(self, "host"))


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _is_basic(key: Any) -> bool:
    """Whether a key gives a view in NumPy: it has only integers, slices, None and an ellipsis."""
    basic = int | np.integer | slice | EllipsisType | None
    return all(isinstance(part, basic) and not isinstance(part, bool) for part in _parts(key))


def _window(view: View) -> tuple[Any, ...]:
    return view._variable, view._offset, view._strides, view.shape


def _as_view(function: Callable[..., np.ndarray]) -> Callable[..., Tensor]:
    return lambda x, *args, **options: x._rearranged(lambda probe: function(probe, *args, **options))


NUMPY_FUNCTIONS |= {
    function: _as_view(function)
    for function in (np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims, np.broadcast_to, np.flip)
}
NUMPY_FUNCTIONS |= {
    getattr(np, name): getattr(Tensor, name)
    for name in "sum prod min max all any cumsum cumprod mean var std reshape ravel copy astype".split()
}
NUMPY_FUNCTIONS |= {np.amin: Tensor.min, np.amax: Tensor.max}
NUMPY_FUNCTIONS |= {np.shape: lambda x: x.shape, np.ndim: lambda x: x.ndim, np.size: lambda x: math.prod(x.shape)}
