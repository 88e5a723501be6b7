"""Prints, records and callbacks: what a running program tells the host, always in program order."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ipusim.dsl.program import Channel, current, refuse
from ipusim.dsl.tensors import Tensor
from ipusim.dsl.view import View, arranged, declare
from ipusim.ir.program import Emit, HostCall, Variable


def print(template: Any = "", *values: Any, **options: Any) -> None:
    """Write a line to standard error when the device gets here.

    `print("x = {:.3f}", x)` formats as `str.format` does, a tensor's elements one by one. `print(x, y)` lists them.
    The options are those of `np.printoptions`, such as `precision`, `threshold`, `edgeitems` and `suppress`.
    """
    if not (isinstance(template, str) and values and "{" in template):
        values = (template, *values)
        template = " ".join(["{}"] * len(values))

    def render(arrays: Sequence[Any]) -> str:
        remaining = iter(arrays)
        with np.printoptions(**options):
            return template.format(*(_Formatted(next(remaining)) if isinstance(v, View) else v for v in values))

    tensors = [value for value in values if isinstance(value, View)]
    try:
        render([np.zeros((), tensor.dtype.host)[()] for tensor in tensors])
    except (ValueError, IndexError, KeyError, TypeError) as error:
        raise refuse(f"cannot format {template!r} with {len(values)} values: {error}.") from None
    channel = Channel(lambda *arrays: sys.stderr.write(render(arrays) + "\n"))
    current()._emit(Emit(current()._channel(channel), _variables(tensors), _shapes(tensors)))


def record(name: str, *values: Tensor, listener: Callable[..., Any] | None = None) -> None:
    """Append a tuple of these values to `result.records[name]`. The `listener` also gets each, a moment later."""
    current()._emit(Emit(current()._channel(Channel(listener, name)), _variables(values), _shapes(values)))


def callback(function: Callable[..., Any], *values: View, into: Tensor | Sequence[Tensor] = ()) -> None:
    """Wait while the host calls `function` with these tensors as NumPy arrays. What it returns is written `into`."""
    targets = [into] if isinstance(into, View) else list(into)
    results = tuple(declare(target.name, target.dtype, target._layout(), target.shape) for target in targets)
    receive = (lambda *arrays: [function(*arrays)]) if isinstance(into, View) else function
    current()._emit(HostCall(current()._channel(Channel(receive)), _variables(values), _shapes(values), results))
    for target, result in zip(targets, results, strict=True):
        target[...] = Tensor(result)


class _Formatted:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self.value)
        return np.array2string(np.asarray(self.value), formatter={"all": lambda item: format(item, spec)})


def _variables(values: Sequence[View]) -> tuple[Variable, ...]:
    for value in values:
        if not isinstance(value, View):
            raise refuse(f"only tensors can be sent to the host, not {type(value).__name__}.")
    return tuple(arranged(value) for value in values)


def _shapes(values: Sequence[View]) -> tuple[tuple[int, ...], ...]:
    return tuple(value.shape for value in values)
