"""Finds Python assignments and jumps that cannot mean on the device what they seem to mean.

The body of a device loop or branch is traced once. `a = a + 1` there points the name at a new tensor, while the next
iteration still reads the old one.
"""

import ast
import dis
import itertools
import linecache
import math
import re
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from ipusim.dsl.code.source import parse_statement
from ipusim.dsl.program import Block, current, user_frame
from ipusim.dsl.view import View
from ipusim.errors import TraceError
from ipusim.ir.program import Step, all_steps, variables_read

_DEPTH = 3
_WIDTH = 64
_NUMBERS = (int, float, np.generic, np.ndarray)


class Bindings:
    """What the names of the user's function, and the objects near them, hold when a block opens."""

    def __init__(self) -> None:
        self.frame = user_frame()
        self.start = self.frame.f_lasti
        self.before = {path: value for path, value in _bindings(self.frame) if not _is_left_over(value)}
        self.contents = {path: _contents(value) for path, value in self.before.items()}

    def check(self, block: Block, steps: list[Step], repeats: bool, always_runs: bool) -> None:
        """Refuse a name that the block has rebound, if the device would need the new binding.

        It would if the value is *carried* to the next iteration, or *chosen* by whether the block runs at all.
        """
        _refuse_jump(block)
        read = variables_read(all_steps(steps))
        read |= current()._untyped.originals(read)
        for path, new in _bindings(self.frame):
            old = self.before.get(path, new)
            if old is new and self.contents.get(path) in (None, _contents(new)):
                continue
            # A tensor of the closed block is refused when it is used, with a message of its own.
            made_inside = isinstance(new, View) and new._block.closed
            if isinstance(old, View):
                carried = repeats and (old._storage in read or self._read_first(path))
                chosen = not always_runs and not made_inside
                advice = f"Write `{path}[...] = value` or `{path} += value` to change the tensor itself."
            elif old is None and not made_inside:
                continue  # Something that is made on first use
            else:
                carried = self._read_first(path)
                chosen = not always_runs and self._read_first(path, after=True)
                advice = f"Make it a tensor before the block, `{path} = scalar(...)`, and write `{path}[...] = value`."
            if carried or chosen:
                raise TraceError(
                    f"{block.where}: `{path}` is assigned inside this {block.kind}. Python runs the block once, while "
                    f"tracing, so the device would never see that. {advice}"
                )

    def _read_first(self, name: str, after: bool = False) -> bool:
        """Whether the block's code, or else the code `after` it, reads the name before it assigns it."""
        start, stop = (self.frame.f_lasti, math.inf) if after else (self.start, self.frame.f_lasti)
        for instruction in dis.get_instructions(self.frame.f_code):
            if start < instruction.offset < stop and instruction.opcode not in dis.hasconst:
                names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
                verbs = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE")]
                for verb, used in zip(verbs, names, strict=False):
                    if used == name and "ATTR" not in instruction.opname and "CLEAR" not in instruction.opname:
                        return verb == "LOAD"
        return False


def _is_left_over(value: object) -> bool:
    """Whether this is a tensor of an earlier trace, as in a notebook. Its name is then as good as unbound."""
    return isinstance(value, View) and not current()._holds(value._storage)


def _refuse_jump(block: Block) -> None:
    """A `with` block that ends in break, continue or return would skip the code after it, whatever the device finds."""
    first, *rest = linecache.getlines(block.where.file)[block.where.line - 1 :] or [""]
    indent = len(first) - len(first.lstrip())
    belongs_to_block = re.compile(rf"\s{{{indent + 1}}}|\s*[)#]|\s*$").match
    text = first + "".join(itertools.takewhile(belongs_to_block, rest))
    if not first.lstrip().startswith("with") or not re.search("break|continue|return", text):
        return
    try:
        statement: Any = parse_statement(text)
    except SyntaxError:
        return
    last = statement.body[-1]
    if isinstance(last, ast.Break | ast.Continue | ast.Return):
        raise TraceError(
            f"{block.where}: this {block.kind} is left by `{type(last).__name__.lower()}`, which acts once, while "
            "tracing, and not on the device. Put the rest under `with else_():`, or test a flag in `while_`."
        )


def _contents(value: Any) -> bytes | None:
    """`array += 1` keeps the object, so a small array is compared by value."""
    return value.tobytes() if isinstance(value, np.ndarray) and value.size <= _WIDTH else None


def _bindings(frame: FrameType) -> Iterator[tuple[str, Any]]:
    names = {name: frame.f_globals[name] for name in frame.f_code.co_names if name in frame.f_globals}
    for name, value in (names | dict(frame.f_locals)).items():
        if value is None or isinstance(value, _NUMBERS):
            yield name, value
        elif not name.startswith("__"):
            yield from _tensors(name, value, _DEPTH)


def _tensors(path: str, value: Any, depth: int) -> Iterator[tuple[str, View]]:
    if isinstance(value, View):
        yield path, value
    elif depth and not isinstance(value, ModuleType | type | Block):
        parts: Iterator[tuple[str, Any]]
        if isinstance(value, dict):
            parts = ((f"{path}[{key!r}]", item) for key, item in value.items() if isinstance(key, str | int))
        elif isinstance(value, list | tuple):
            parts = ((f"{path}[{index}]", item) for index, item in enumerate(value))
        else:
            parts = ((f"{path}.{name}", item) for name, item in getattr(value, "__dict__", {}).items())
        for inner, item in itertools.islice(parts, _WIDTH):
            if not isinstance(item, (*_NUMBERS, str)):
                yield from _tensors(inner, item, depth - 1)
