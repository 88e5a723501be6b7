"""Several tensors that take part in elementwise expressions as one. Libraries build their own kinds on this."""

from collections.abc import Iterable
from typing import Any, Self

from ipusim.dsl.operators import Operators
from ipusim.dsl.program import refuse
from ipusim.ir.types import DType, DTypeLike


class Bundle(Operators):
    """An operator works on each of the `parts`: with the same part of another bundle, or with all of anything else."""

    def __init__(self, parts: Iterable[Any]) -> None:
        self.parts = tuple(parts)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.parts[0].dtype
        return dtype

    def astype(self, dtype: DTypeLike) -> Self:
        return self._of(part.astype(dtype) for part in self.parts)

    def __setitem__(self, key: Any, value: Any) -> None:
        for number, part in enumerate(self.parts):
            part[key] = _part(value, number)

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        self[...] = self + other
        return self

    def __isub__(self, other: Any) -> Any:  # type: ignore[misc]
        self[...] = self - other
        return self

    def _of(self, parts: Iterable[Any]) -> Self:
        """A bundle of the same kind."""
        return type(self)(parts)

    def _apply(self, name: str, *operands: Any) -> Self:
        results = []
        for number, part in enumerate(self.parts):
            results.append(part._apply(name, *(_part(operand, number) for operand in operands)))
        return self._of(results)

    def _refuse(self, message: str) -> Exception:
        return refuse(message)


def _part(value: Any, number: int) -> Any:
    return value.parts[number] if isinstance(value, Bundle) else value
