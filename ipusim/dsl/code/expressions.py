"""Evaluates a codelet's expressions. What is known now is computed by Python, and the rest becomes IR."""

import ast
import builtins
import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ipusim.dsl.code.intrinsics import BUILT_INS, Text, emit_print
from ipusim.dsl.code.names import Names
from ipusim.dsl.code.source import Function, parse
from ipusim.dsl.code.values import (
    Array,
    Value,
    apply,
    cast,
    emitter,
    holder_for,
    integer,
    is_symbolic,
    number,
    operand,
    stand_in,
)
from ipusim.errors import TraceError
from ipusim.ir.arithmetic import natural_type
from ipusim.ir.code import LIBRARY_FUNCTIONS, Block, Check, Const, If, Op
from ipusim.ir.types import BOOL, DType, as_dtype

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.MatMult: operator.matmul,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: lambda x: apply("logical_not", x) if isinstance(x, Value | Array) else not x,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda x, among: _contains(among, x),
    ast.NotIn: lambda x, among: OPERATORS[ast.Not](_contains(among, x)),
}
_MAX_TABLE = 64
_MAX_SPECULATED = 8
_TENSOR_MODULES = [f"ipusim.dsl.{name}" for name in ("algebra", "control", "creation", "host", "memories")]
_CALLED_DIRECTLY = ("numpy", "ipusim.dsl.operators", "ipusim.dsl.code", "ipusim.ir")


class Expressions:
    """The evaluator of one function's expressions. `Body` adds the statements."""

    def __init__(self, names: Names, file: str) -> None:
        self.names, self.file = names, file
        self.out = emitter()

    def inline(self, function: Function, args: list[Any], options: dict[str, Any]) -> Any:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Any) -> None:
        raise NotImplementedError

    def value(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant():
                return node.value
            case ast.Name():
                return self.names.read(node.id)
            case ast.Attribute():
                return getattr(self.value(node.value), node.attr)
            case ast.Tuple() | ast.List():
                return tuple(self._values(node.elts))
            case ast.Slice():
                return slice(self.value(node.lower), self.value(node.upper), self.value(node.step))
            case ast.Subscript():
                return _subscript(self.value(node.value), self.value(node.slice))
            case ast.BinOp():
                return OPERATORS[type(node.op)](self.value(node.left), self.value(node.right))
            case ast.UnaryOp():
                return OPERATORS[type(node.op)](self.value(node.operand))
            case ast.Compare():
                return self._compare(self.value(node.left), node.ops, node.comparators)
            case ast.BoolOp():
                return self._short_circuit(isinstance(node.op, ast.And), node.values)
            case ast.IfExp():
                return self._choose(
                    self.value(node.test), lambda: self.value(node.body), lambda: self.value(node.orelse)
                )
            case ast.Call():
                options: dict[str, Any] = {}
                for keyword in node.keywords:
                    given = self.value(keyword.value)
                    options |= {keyword.arg: given} if keyword.arg else given
                return self._call(self.value(node.func), self._values(node.args), options)
            case ast.JoinedStr():
                text = Text.join("", [Text.of(self.value(part)) for part in node.values])
                return text if text.atoms else text.template.format()
            case ast.FormattedValue():
                return Text.of(self.value(node.value), self.value(node.format_spec) or "")
            case ast.ListComp() | ast.GeneratorExp():
                return tuple(self._comprehension(node.elt, node.generators))
            case ast.Lambda():
                body = ast.copy_location(ast.Return(node.body), node)
                return self.define(ast.FunctionDef("lambda", node.args, [body], [], None, lineno=node.lineno))
        raise unsupported(node)

    def define(self, node: ast.FunctionDef) -> Function:
        arguments = node.args
        if arguments.vararg or arguments.kwarg or arguments.kwonlyargs or node.decorator_list:
            raise TraceError("a function inside a codelet has only plain parameters, and no decorator.")
        names = [argument.arg for argument in arguments.posonlyargs + arguments.args]
        defaults = [inspect.Parameter.empty] * (len(names) - len(arguments.defaults)) + self._values(arguments.defaults)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind, default=d) for name, d in zip(names, defaults, strict=True)]
        return Function(node, self.file, inspect.Signature(parameters), self.names)

    def _values(self, nodes: list[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values.extend(self.value(node.value))
            else:
                values.append(self.value(node))
        return values

    def _comprehension(self, element: ast.expr, generators: list[ast.comprehension]) -> Iterator[Any]:
        if not generators:
            yield self.value(element)
            return
        items = self.value(generators[0].iter)
        outer = self.names
        has_known_length = isinstance(items, tuple) or isinstance(getattr(items, "rows", None), Const)
        if is_symbolic(items) and not has_known_length:
            raise TraceError("a comprehension needs a length that is known beforehand. Use a for loop and local().")
        for item in items:
            self.names = Names(outer.facts, (*outer.path, id(element)), outer)
            self.assign(generators[0].target, item)
            if all(self.value(test) for test in generators[0].ifs):
                yield from self._comprehension(element, generators[1:])
        self.names = outer

    def _compare(self, left: Any, operators: list[ast.cmpop], rest: list[ast.expr]) -> Any:
        right = self.value(rest[0])
        holds = OPERATORS[type(operators[0])](left, right)
        if len(rest) == 1:
            return holds
        return self._choose(holds, lambda: self._compare(right, operators[1:], rest[1:]), lambda: False)

    def _short_circuit(self, conjunction: bool, nodes: list[ast.expr]) -> Any:
        first = self.value(nodes[0])
        if len(nodes) == 1:
            return first
        rest = functools.partial(self._short_circuit, conjunction, nodes[1:])
        if conjunction:
            return self._choose(first, rest, lambda: first)
        return self._choose(first, lambda: first, rest)

    def _choose(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        """Evaluate only the chosen side, unless both are harmless and cheap."""
        if not isinstance(condition, Value | Array):
            return if_true() if condition else if_false()
        test = cast(condition, BOOL).atom
        with self.out.nested() as true_block:
            true_value = number(if_true())
        with self.out.nested() as false_block:
            false_value = number(if_false())
        values = [true_value, false_value]

        stand_ins = [stand_in(value) for value in values]
        types = {natural_type(each) for each in stand_ins}
        shown_type = types.pop() if len(types) == 1 else self.out.arithmetic.common_type(stand_ins)
        dtype, origins = holder_for(values, shown_type)
        if _is_cheap(true_block) and _is_cheap(false_block):
            self.out.block += true_block + false_block
            return Value(self.out.op("select", test, *(cast(value, dtype).atom for value in values)), origins)

        result = self.out.register(dtype, mutable=True)
        for block, value in zip((true_block, false_block), values, strict=True):
            with self.out.nested() as ending:
                self.out.assign(result, cast(value, dtype).atom)
            block += ending
        self.out.emit(If(test, true_block, false_block))
        return Value(self.out.op("copy", result), origins)

    def _call(self, function: Any, args: list[Any], options: dict[str, Any]) -> Any:
        symbolic = is_symbolic([*args, *options.values()])
        if isinstance(function, Function):
            return self.inline(function, args, options)
        if isinstance(function, DType) or (isinstance(function, type) and issubclass(function, np.number | np.bool_)):
            (given,) = args
            return cast(given, as_dtype(function))
        if function is builtins.print:
            return emit_print(*args, **options)
        if getattr(function, "__module__", None) in _TENSOR_MODULES:
            if function.__name__ == "print":
                return emit_print(_formatted(*args))
            raise TraceError(f"{function.__name__} works on tensors, outside codelets. For an array here, use local().")
        if isinstance(function, functools.partial):
            return self._call(function.func, [*function.args, *args], function.keywords | options)
        if function in (reversed, enumerate, zip) and any(isinstance(a, range) and len(a) > _MAX_TABLE for a in args):
            symbolic = True
        if symbolic and isinstance(function, type | type(len)) and function in BUILT_INS:
            return BUILT_INS[function](*args, **options)
        if symbolic and isinstance(getattr(function, "__self__", None), list | dict | set):
            raise TraceError("Python's containers cannot hold values that exist only at run time. Use local().")
        if isinstance(function, MethodType) and not is_symbolic(function.__self__):
            function, args = function.__func__, [function.__self__, *args]
        function = getattr(function, "_source_function", function)
        if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
            return function(*args, **options)
        if function.__module__ and function.__module__.startswith(_CALLED_DIRECTLY):
            return function(*args, **options)
        if not symbolic and "print" not in function.__code__.co_names:
            # Any Python may compute a constant. A function that turns out to need the device is inlined instead.
            try:
                with self.out.nested() as emitted:
                    result = function(*args, **options)
                if not emitted:
                    return result
            except (TraceError, AttributeError, TypeError):
                pass
        return self.inline(parse(function), args, options)


def unsupported(node: ast.AST) -> TraceError:
    text = ast.unparse(node).splitlines()[0]
    return TraceError(
        f"a codelet cannot contain `{text}` ({type(node).__name__}). It may use numbers, tuples, local() arrays, "
        "for, while, if, break, continue, return, assert, print and calls."
    )


def _formatted(template: Any = "", *values: Any) -> Text:
    """The arguments of the tensor DSL's print, which users may have imported over Python's."""
    if not (isinstance(template, str) and values and "{" in template):
        return Text.join(" ", [Text.of(value) for value in (template, *values)])
    atoms = [operand(value) for value in values]
    return Text(template, tuple(emitter().arithmetic.cast(atom, natural_type(atom)) for atom in atoms))


def _contains(among: Any, x: Any) -> Any:
    return functools.reduce(operator.or_, (x == item for item in among), False) if is_symbolic(x) else x in among


def _subscript(container: Any, key: Any) -> Any:
    if isinstance(container, Array | Value) or not isinstance(key, Value):
        return container[key]
    if not isinstance(container, tuple | list | np.ndarray) or not 0 < len(container) <= _MAX_TABLE:
        raise TraceError(f"only arrays, and tuples of up to {_MAX_TABLE} numbers, take an index computed at run time.")
    index = integer(key, "an index")
    emitter().emit(Check(None, index, Const(len(container), index.dtype), "tuple index out of range"))
    return _entry(container, key)


def _entry(container: Any, key: Value) -> Any:
    """The entry of a table of constants at a run-time index, as a chain of selections."""
    if isinstance(container[0], tuple | list | np.ndarray):
        return tuple(_entry(column, key) for column in zip(*container, strict=True))
    choices = [number(item) for item in container]
    dtype, origins = holder_for(choices, emitter().arithmetic.common_type([stand_in(item) for item in choices]))
    chosen = cast(container[0], dtype)
    for position in range(1, len(container)):
        chosen = apply("where", key == position, cast(container[position], dtype), chosen)
    return Value(chosen.atom, origins)


def _is_cheap(block: Block) -> bool:
    slow = LIBRARY_FUNCTIONS | {"floordiv", "mod"}
    return len(block) <= _MAX_SPECULATED and all(isinstance(s, Op) and s.op not in slow for s in block)
