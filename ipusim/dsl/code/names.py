"""The local names of a codelet or of a helper that is being inlined.

A name simply stands for the value last assigned to it, until control flow makes that uncertain. Then it is read from a
mutable register, whose type is the widest assigned to the name. Both facts are learned while translating, so a
codelet is translated again until a pass learns nothing new. The precision of untyped floats is learned in the same way.
"""

import ast
import builtins
from collections.abc import Hashable, Iterable
from typing import Any

from ipusim.dsl.code.values import Array, Origins, Value, cast, emitter, is_number, is_typed_float, number, stand_in
from ipusim.errors import TraceError
from ipusim.ir.arithmetic import natural_type
from ipusim.ir.code import Reg
from ipusim.ir.types import FLOAT32, INT32, DType, promote
from ipusim.ir.untyped import fits_float32

Key = tuple[Any, ...]
_IN_REGISTER, _PRIVATE = object(), object()


class Facts:
    """What earlier passes found out."""

    def __init__(self) -> None:
        self.types: dict[Key, DType] = {}
        self.in_registers: set[Key] = set()
        self.not_numbers: set[Key] = set()
        # For each name, the lengths of the tuples of numbers that it was given, and None for any other value.
        self.lengths: dict[Key, set[int | None]] = {}
        # The names whose tuples have each item in a register.
        self.spread: set[Key] = set()
        # The names that were given a typed float, and those that were given a number that float32 rounds.
        self.typed: set[Key] = set()
        self.rounded: set[Key] = set()
        self.precisions: dict[Hashable, DType] = {}
        self.learned = False

    def origins(self, key: Key) -> Origins | None:
        """The origins of the value in a name's register, or None unless that is an untyped float."""
        if self.types.get(key) is not FLOAT32 or key in self.typed:
            return None
        return frozenset([key] if key in self.rounded else [])

    def register_type(self, key: Key) -> DType:
        """The type of a name's register."""
        if self.origins(key):
            return self.precisions.get(key, FLOAT32)
        return self.types.get(key, INT32)


class Names:
    """The local names of one inlined call. `path` tells that call from all others, in every pass."""

    def __init__(self, facts: Facts, path: tuple[Any, ...], outer: "Names | dict[str, Any]") -> None:
        self.facts = facts
        self.path = path
        self.outer = outer
        self.values: dict[str, Any] = {}
        self.registers: dict[Key, Reg] = {}
        self._beginnings: dict[str, tuple[int, int]] = {}

    def read(self, name: str) -> Any:
        if name not in self.values:
            if isinstance(self.outer, Names):
                return self.outer.read(name)
            if name in self.outer:
                return self.outer[name]
            if not hasattr(builtins, name):
                raise TraceError(f"name '{name}' is not defined.")
            return getattr(builtins, name)
        value = self.values[name]
        key = self._key(name)
        if value is _PRIVATE:
            raise TraceError(
                f"'{name}' is assigned by the workers, and each has its own. Share it through an element of an array."
            )
        if value is not _IN_REGISTER:
            return value
        if key in self.facts.not_numbers:
            return self._read_tuple(name)
        if key not in self.facts.in_registers:
            self.facts.in_registers.add(key)
            self.facts.learned = True
        elif key not in self.facts.types and not self.facts.learned:
            raise TraceError(f"'{name}' is read before it is assigned.")
        return Value(emitter().op("copy", self._register(name)), self.facts.origins(key))

    def write(self, name: str, value: Any) -> None:
        facts = self.facts
        key = self._key(name)
        self.values[name] = value
        self._note_tuple(name, value)
        if not is_number(value) or isinstance(value, Array):
            facts.learned |= key in facts.in_registers and key not in facts.not_numbers
            facts.not_numbers.add(key)
            return
        value = number(value)
        before = facts.types.get(key), facts.origins(key)
        dtype = natural_type(stand_in(value))
        facts.types[key] = _widest(facts.types.get(key, dtype), dtype)
        if is_typed_float(value):
            facts.typed.add(key)
        elif (isinstance(value, Value) and value.origins) or not fits_float32(stand_in(value)):
            facts.rounded.add(key)
        if key in facts.in_registers:
            facts.learned |= (facts.types[key], facts.origins(key)) != before
            emitter().assign(self._register(name), cast(value, facts.register_type(key)).atom)

    def begin_anew(self, target: ast.Name) -> None:
        """No earlier value of the name can be read after this assignment, so none shares a type with later ones."""
        self._beginnings[target.id] = target.lineno, target.col_offset

    def forget(self, names: Iterable[str]) -> None:
        """These names may have been assigned on some paths to here."""
        self.values |= {name: _IN_REGISTER for name in self._rebindable(names) if self.values.get(name) is not _PRIVATE}

    def make_private(self, names: Iterable[str]) -> None:
        self.values |= dict.fromkeys(self._rebindable(names), _PRIVATE)

    def merge(self, other: dict[str, Any]) -> None:
        """Join another path into this one."""
        for name in self.values.keys() | other.keys():
            if self.values.get(name, _IN_REGISTER) is not other.get(name, _IN_REGISTER) or name not in self.values:
                self.values[name] = _IN_REGISTER

    def _read_tuple(self, name: str) -> tuple[Any, ...]:
        key = self._key(name)
        length, *others = self.facts.lengths[key]
        if length is None or others:
            raise TraceError(
                f"what '{name}' is depends on run-time control flow, so it must always be a number, or always a tuple "
                "of as many numbers."
            )
        if key not in self.facts.spread:
            self.facts.spread.add(key)
            self.facts.learned = True
        items = _item_names(name, length)
        self.forget(items)
        return tuple(map(self.read, items))

    def _note_tuple(self, name: str, value: Any) -> None:
        key = self._key(name)
        is_numbers = isinstance(value, tuple) and all(is_number(each) and not isinstance(each, Array) for each in value)
        length = len(value) if is_numbers else None
        lengths = self.facts.lengths.setdefault(key, set())
        if key in self.facts.spread:
            self.facts.learned |= length not in lengths
            for item, each in zip(_item_names(name, length or 0), value if is_numbers else (), strict=True):
                self.write(item, each)
        lengths.add(length)

    def _rebindable(self, names: Iterable[str]) -> list[str]:
        """`total += x` writes through to a scalar tensor, so that name keeps its meaning."""
        return [name for name in names if not (isinstance(old := self.values.get(name), Array) and old.scalar)]

    def _register(self, name: str) -> Reg:
        key = self._key(name)
        dtype = self.facts.register_type(key)
        if key not in self.registers or self.registers[key].dtype is not dtype:
            self.registers[key] = emitter().register(dtype, mutable=True)
        return self.registers[key]

    def _key(self, name: str) -> Key:
        return self.path, name, self._beginnings.get(name.partition("[")[0])


def assigned_in(nodes: Iterable[ast.AST]) -> set[str]:
    found: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.add(node.id)
        elif not isinstance(node, ast.FunctionDef | ast.Lambda | ast.comprehension):
            found |= assigned_in(ast.iter_child_nodes(node))
    return found


def _item_names(name: str, length: int) -> list[str]:
    return [f"{name}[{position}]" for position in range(length)]


def _widest(a: DType, b: DType) -> DType:
    narrow = a.is_integer and b.is_integer and max(a.itemsize, b.itemsize) < 4
    return INT32 if narrow and a is not b else promote(a, b, c_like=True)
