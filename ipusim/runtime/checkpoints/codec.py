"""Programs and ledgers as JSON and arrays. Only the classes listed here can come out of a file."""

import dataclasses
import hashlib
import math
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ipusim.compiler import executable, traffic
from ipusim.ir import code, layout, program, sources
from ipusim.ir.halos import HaloBlocks
from ipusim.ir.types import DType
from ipusim.machine import Machine
from ipusim.runtime import ledger

# Stored checkpoints name these classes and their fields. A new field needs a default, and a renamed one a translation.
_CLASSES = {
    name: value
    for module in (code, layout, program, sources, executable, traffic, ledger)
    for name, value in vars(module).items()
    if isinstance(value, type) and (dataclasses.is_dataclass(value) or hasattr(value, "_fields"))
}
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
# Fields that are only shown to people.
_LABELS = frozenset({"where", "stage", "name", "label"})


@dataclasses.dataclass
class Encoded:
    """A value as a `document` that is ready for JSON, and the `arrays` to which that refers by number."""

    document: Any
    arrays: list[np.ndarray]


def encode(root: Any) -> Encoded:
    """An object that is reached twice is stored once. Each comes after those that it refers to."""
    objects: list[dict[str, Any]] = []
    arrays: list[np.ndarray] = []
    known: dict[int, dict[str, int]] = {}

    def refer(value: Any) -> Any:
        if id(value) not in known:
            if isinstance(value, np.ndarray):
                known[id(value)] = {"array": len(arrays)}
                arrays.append(value)
            else:
                fields = {name: _plain(item, refer) for name, item in _fields(value)}
                objects.append({type(value).__name__: fields})
                known[id(value)] = {"object": len(objects) - 1}
        return known[id(value)]

    return Encoded({"root": _plain(root, refer), "objects": objects}, arrays)


def can_encode(value: object) -> bool:
    """Whether an object is an array, or of a class that can come out of a file."""
    return isinstance(value, np.ndarray) or _CLASSES.get(type(value).__name__) is type(value)


def decode(document: Any, array: Callable[[int], np.ndarray]) -> Any:
    objects: list[Any] = []
    readers: dict[str, Callable[[Any], Any]] = {
        "object": objects.__getitem__,
        "array": array,
        "dtype": DType,
        "int": lambda digits: int(digits, 16),
        "float": lambda digits: struct.unpack(">d", bytes.fromhex(digits))[0],
        "dict": lambda pairs: dict(read(pairs)),
        # Values that a later release adds come from its default machine.
        "machine": lambda values: Machine.load(**values),
    }

    def read(value: Any) -> Any:
        if isinstance(value, list):
            return [read(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        return _COLLECTIONS[kind](read(content)) if kind in _COLLECTIONS else readers[kind](content)

    for entry in document["objects"]:
        ((name, fields),) = entry.items()
        objects.append(_CLASSES[name](**{field: read(value) for field, value in fields.items()}))
    return read(document["root"])


def fingerprint(root: Any) -> str:
    """Equal for equal contents, whatever their labels and source lines, and whichever of their parts are shared.

    Fields at their defaults are left out, so that adding a field to a class changes no fingerprint.
    """
    known: dict[int, str] = {}

    def refer(value: Any) -> str:
        if id(value) not in known:
            if isinstance(value, np.ndarray):
                known[id(value)] = layout.digest(value)
            else:
                fields = {name: _plain(item, refer) for name, item in _telling_fields(value)}
                known[id(value)] = _hashed({type(value).__name__: fields})
        return known[id(value)]

    return _hashed(_plain(root, refer))


def _plain(value: Any, refer: Callable[[Any], Any]) -> Any:
    if isinstance(value, HaloBlocks):
        value = value.plain
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int) and value.bit_length() > 53:
        return {"int": hex(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": struct.pack(">d", value).hex()}
    if value is None or isinstance(value, int | float | str):
        return value
    if can_encode(value):
        return refer(value)
    if isinstance(value, DType):
        return {"dtype": value.value}
    if isinstance(value, Machine):
        return {"machine": value.model_dump()}
    if isinstance(value, dict):
        return {"dict": [[_plain(key, refer), _plain(item, refer)] for key, item in value.items()]}
    if isinstance(value, list):
        return [_plain(item, refer) for item in value]
    if type(value).__name__ in _COLLECTIONS:
        return {type(value).__name__: [_plain(item, refer) for item in value]}
    raise TypeError(f"A checkpoint cannot hold a {type(value).__name__}.")


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value) if field.init]
    return ((name, getattr(value, name)) for name in names)


def _telling_fields(value: Any) -> Iterator[tuple[str, Any]]:
    """The fields that are neither labels nor at their defaults, by name."""
    defaults = _defaults(value)
    for name, item in sorted(_fields(value)):
        default = defaults.get(name, ...)
        is_default = type(item) is type(default) and item == default
        if name not in _LABELS and not is_default:
            yield name, item


def _defaults(value: Any) -> dict[str, Any]:
    if isinstance(value, tuple):
        return dict(value._field_defaults)  # type: ignore[attr-defined]
    return {field.name: field.default for field in dataclasses.fields(value)}


def _hashed(plain: Any) -> str:
    return hashlib.sha256(repr(plain).encode()).hexdigest()
