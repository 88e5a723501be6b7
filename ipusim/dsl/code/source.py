"""A Python function's syntax tree, and the names that it takes from outside."""

import ast
import functools
import inspect
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType
from typing import Any

from ipusim.dsl.code.names import Names
from ipusim.errors import TraceError


@dataclass(frozen=True)
class Function:
    """A function to inline: one of the user's, or one defined inside a codelet."""

    node: ast.FunctionDef
    file: str
    signature: inspect.Signature
    outer: Names | dict[str, Any]


def parse(function: FunctionType) -> Function:
    code = function.__code__
    return Function(
        _tree(code, code.co_filename), code.co_filename, inspect.signature(function), outside_names(function)
    )


def outside_names(function: FunctionType) -> dict[str, Any]:
    names = {name: function.__globals__[name] for name in _names_in(function.__code__) if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            names[name] = cell.cell_contents
        except ValueError:
            names.pop(name, None)
    return names


def parse_statement(text: str) -> ast.stmt:
    """The first statement of some source, which may be indented. Its lines are numbered from 1."""
    if not text[0].isspace():
        return ast.parse(text).body[0]
    # An enclosing block makes any indentation valid, also that of multi-line strings and comments.
    enclosing: Any = ast.parse("if 1:\n" + text).body[0]
    statement: ast.stmt = enclosing.body[0]
    return ast.increment_lineno(statement, -1)


def _names_in(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names_in(inner)),
    ]


def _stand_in(code: CodeType) -> FunctionType:
    """A function with this code. Given the code alone, `inspect` would search all modules for its home."""
    return FunctionType(code, {}, closure=tuple(CellType() for _ in code.co_freevars))


@functools.lru_cache(maxsize=1024)
def _tree(code: CodeType, file: str) -> ast.FunctionDef:
    if code.co_name == "<lambda>":
        raise TraceError(f"{file}:{code.co_firstlineno}: a codelet must be a plain function, made with def.")
    try:
        lines, first = inspect.getsourcelines(_stand_in(code))
    except OSError:
        raise TraceError(
            f"{file}:{code.co_firstlineno}: Python kept no source for '{code.co_name}', and a codelet is compiled from "
            "its source. Define it in a file or a notebook cell."
        ) from None
    node = parse_statement("".join(lines))
    if not isinstance(node, ast.FunctionDef):
        raise TraceError(f"{file}:{first}: a codelet must be a plain function, made with def.")
    if node.name != code.co_name:
        raise TraceError(f"{file}:{first}: the file has changed since '{code.co_name}' was defined. Import it again.")
    return ast.increment_lineno(node, first - 1)
