"""Translates a codelet's statements, inlining the functions that it calls."""

import ast
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ipusim.dsl.code.expressions import OPERATORS, Expressions, unsupported
from ipusim.dsl.code.intrinsics import as_span, trip_count
from ipusim.dsl.code.names import Names, assigned_in
from ipusim.dsl.code.source import Function
from ipusim.dsl.code.values import Array, Span, Value, apply, cast, integer, is_number
from ipusim.errors import TraceError
from ipusim.ir.code import Block, Check, Const, Exit, For, If, Location, Loop, Scope, Workers, walk
from ipusim.ir.types import BOOL, INT32, INT64

_MAX_DEPTH = 32
_MAX_UNROLLED = 1024


class Body(Expressions):
    """One inlined call. A method that translates statements returns whether control can get past them."""

    def __init__(self, function: Function, names: Names) -> None:
        super().__init__(names, function.file)
        self.function = function
        self.end = next(self.out.ids)
        # For each open loop, the labels of its `break` and its `continue`; None for `for w in workers():`.
        self.loops: list[tuple[int, int] | None] = []
        self.returned: list[Any] = []
        self.calls = 0
        self.branches = 0

    def run(self, arguments: dict[str, Any]) -> Any:
        where = self.out.where
        for name, value in arguments.items():
            self.names.write(name, value)
        with self.out.nested() as block:
            falls_through = self._statements(self.function.node.body)
        self.out.where = where
        if block and block[-1] == Exit(self.end, where=block[-1].where):
            block.pop()
        if not self._scope(self.end, block):
            return self.returned[-1] if self.returned and not falls_through else None
        results = [value for value in self.returned if value is not None]
        may_return_nothing = falls_through or len(results) < len(self.returned)
        forms = {_form(result) for result in results}
        if results and (may_return_nothing or len(forms) > 1):
            raise TraceError(f"'{self.function.node.name}' must return the same number of values on every path.")
        return self._result("return", results[0]) if results else None

    def inline(self, function: Function, args: list[Any], options: dict[str, Any]) -> Any:
        if len(self.names.path) > _MAX_DEPTH:
            raise TraceError(f"'{function.node.name}' calls itself. Helpers are inlined, so write a loop instead.")
        bound = function.signature.bind(*args, **options)
        bound.apply_defaults()
        # Numbering the calls of each line keeps a call's identity when another pass takes other branches.
        self.calls += 1
        path = (*self.names.path, (self.out.where.line, self.calls, function.node.name, *map(_type_of, args)))
        return Body(function, Names(self.names.facts, path, function.outer)).run(bound.arguments)

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            old = self.names.values.get(target.id)
            names_an_output = isinstance(old, Array) and old.label == target.id and not old.read_only
            if (isinstance(old, Array) and old.scalar) or (names_an_output and is_number(value)):
                raise TraceError(f"this would only rebind '{target.id}'. To write the tensor, assign {target.id}[0].")
            if not self.branches:
                self.names.begin_anew(target)
            self.names.write(target.id, _by_value(value))
        elif isinstance(target, ast.Subscript):
            self._array(target.value)[self.value(target.slice)] = value
        elif isinstance(target, ast.Tuple | ast.List):
            values = list(value)
            if len(values) != len(target.elts):
                raise TraceError(f"cannot unpack {len(values)} values into {len(target.elts)} names.")
            for inner, item in zip(target.elts, values, strict=True):
                self.assign(inner, item)
        else:
            raise unsupported(target)

    def _array(self, node: ast.expr) -> Array:
        array = self.value(node)
        if not isinstance(array, Array):
            raise TraceError(f"`{ast.unparse(node)}` cannot be written. Use an Out or InOut argument, or local().")
        return array

    def _statements(self, nodes: list[ast.stmt]) -> bool:
        return all(self._statement(node) for node in nodes)

    def _statement(self, node: ast.stmt) -> bool:
        self.out.where = Location(self.file, node.lineno)
        self.calls = 0
        match node:
            case ast.Assign():
                value = self.value(node.value)
                for target in node.targets:
                    self.assign(target, value)
            case ast.AnnAssign():
                if node.value:
                    self.assign(node.target, self.value(node.value))
            case ast.AugAssign(target=ast.Subscript() as target):
                array = self._array(target.value)
                key = self.value(target.slice)
                array[key] = OPERATORS[type(node.op)](array[key], self.value(node.value))
            case ast.AugAssign():
                old = self.value(node.target)
                new = OPERATORS[type(node.op)](old, self.value(node.value))
                if isinstance(old, Array):
                    old[0] = new
                else:
                    self.assign(node.target, new)
            case ast.Expr():
                self.value(node.value)
            case ast.If():
                return self._if(node)
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.Break() | ast.Continue():
                if self.loops[-1] is None:
                    raise TraceError("`for w in workers():` is not a loop, so it has no break or continue.")
                after, following = self.loops[-1]
                self.out.emit(Exit(after if isinstance(node, ast.Break) else following))
                return False
            case ast.Return():
                self._return(self.value(node.value))
                return False
            case ast.Assert():
                failed = cast(apply("logical_not", self.value(node.test)), INT32).atom
                message = self.value(node.msg) if node.msg else f"assert {ast.unparse(node.test)}"
                if not isinstance(message, str):
                    raise TraceError("an assertion's message is a plain string.")
                self.out.emit(Check(None, failed, Const(1, INT32), message))
            case ast.FunctionDef():
                self.names.write(node.name, self.define(node))
            case ast.Pass():
                pass
            case _:
                raise unsupported(node)
        return True

    def _return(self, value: Any) -> None:
        if None in self.loops:
            raise TraceError("a worker cannot return from the supervisor. Use if, or move the work into a helper.")
        if value is not None and not self.names.path:
            raise TraceError("a codelet returns nothing. Write its results to an Out argument.")
        self.returned.append(value)
        self._keep("return", value)
        self.out.emit(Exit(self.end))

    def _keep(self, name: str, value: Any) -> None:
        """Save a returned value under hidden names, one for each number in it."""
        if isinstance(value, tuple):
            for position, item in enumerate(value):
                self._keep(f"{name} {position}", item)
        elif value is not None:
            self.names.write(name, _by_value(value))

    def _result(self, name: str, like: Any) -> Any:
        """Read back what `_keep` saved, on whichever path."""
        if isinstance(like, tuple):
            return tuple(self._result(f"{name} {position}", item) for position, item in enumerate(like))
        self.names.forget([name])
        return self.names.read(name)

    @contextmanager
    def _branch(self) -> Iterator[Block]:
        """Code that may be skipped or repeated."""
        self.branches += 1
        with self.out.nested() as block:
            yield block
        self.branches -= 1

    def _if(self, node: ast.If) -> bool:
        condition = self.value(node.test)
        where = self.out.where
        if not isinstance(condition, Value | Array):
            return self._statements(node.body if condition else node.orelse)
        test = cast(condition, BOOL).atom
        before = dict(self.names.values)
        with self._branch() as body:
            body_ends = self._statements(node.body)
        after_body = self.names.values
        self.names.values = dict(before)
        with self._branch() as otherwise:
            otherwise_ends = self._statements(node.orelse)
        self.names.merge(after_body)
        self.out.where = where
        self.out.emit(If(test, body, otherwise))
        return body_ends or otherwise_ends

    def _loop(self, node: ast.For | ast.While) -> bool:
        items: Any = self.value(node.iter) if isinstance(node, ast.For) else None
        if isinstance(node, ast.For) and isinstance(items, Span) and items.role == "workers":
            self._workers(node)
            return True
        after = next(self.out.ids)
        where = self.out.where
        assigned = assigned_in([*node.body, *([node.target] if isinstance(node, ast.For) else [])])
        with self._branch() as block:
            if isinstance(node, ast.While):
                self._while(node, after, assigned)
            elif isinstance(items, Span | Array | range):
                self._for(node, as_span(items), after, assigned)
            else:
                self._unrolled(node, list(itertools.islice(items, _MAX_UNROLLED + 1)), after, assigned)
            self._statements(node.orelse)
        self.out.where = where
        if self._scope(after, block):
            self.names.forget(assigned | assigned_in(node.orelse))
            return True
        is_endless = isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and node.test.value
        return not is_endless

    def _iteration(self, body: list[ast.stmt], after: int) -> bool:
        """Emit a loop's body. Returns whether it has a `continue`."""
        following = next(self.out.ids)
        where = self.out.where
        self.loops.append((after, following))
        with self.out.nested() as block:
            self._statements(body)
        self.loops.pop()
        self.out.where = where
        return self._scope(following, block)

    def _repeated(self, node: ast.For | ast.While, after: int, assigned: set[str], start: Callable[[], None]) -> Block:
        self.names.forget(assigned)
        before = dict(self.names.values)
        with self.out.nested() as body:
            start()
            self._iteration(node.body, after)
        self.names.values = before
        return body

    def _while(self, node: ast.While, after: int, assigned: set[str]) -> None:
        done = next(self.out.ids)

        def test() -> None:
            condition = self.value(node.test)
            if isinstance(condition, Value | Array) or not condition:
                self.out.emit(If(cast(condition, BOOL).atom, [], [Exit(done)]))

        with self.out.nested() as block:
            self.out.emit(Loop(self._repeated(node, after, assigned, test)))
        self._scope(done, block)

    def _for(self, node: ast.For, span: Span, after: int, assigned: set[str]) -> None:
        if isinstance(span.step, Value):
            is_zero = cast(span.step == 0, INT32).atom
            self.out.emit(Check(None, is_zero, Const(1, INT32), "range() step must not be zero"))
            span = _counted(span)
        if not isinstance(span.step, int | np.integer) or not span.step:
            raise TraceError("a range's step is an integer other than zero.")
        bounds = [integer(bound, "the bound of a range") for bound in (span.start, span.stop)]
        dtype = INT64 if any(bound.dtype is INT64 for bound in bounds) else INT32
        start, stop = (self.out.arithmetic.cast(bound, dtype) for bound in bounds)
        index = self.out.register(dtype)

        def bind() -> None:
            self.assign(node.target, span.item(Value(index)) if span.item else Value(index))

        body = self._repeated(node, after, assigned, bind)
        self.out.emit(For(index, start, stop, int(span.step), body, "share" if span.role == "share" else "plain"))

    def _unrolled(self, node: ast.For, items: list[Any], after: int, assigned: set[str]) -> None:
        if len(items) > _MAX_UNROLLED:
            raise TraceError(f"a loop over a Python sequence is unrolled, up to {_MAX_UNROLLED} items. Pass a tensor.")
        for item in items:
            self.assign(node.target, item)
            if self._iteration(node.body, after):
                self.names.forget(assigned)

    def _workers(self, node: ast.For) -> None:
        assigned = assigned_in([node.target, *node.body])
        where = self.out.where
        worker = self.out.register(INT32)
        self.out.worker = worker
        self.names.make_private(assigned)
        self.loops.append(None)
        with self.out.nested() as body:
            self.assign(node.target, Value(worker))
            self._statements(node.body)
        self.loops.pop()
        self.names.make_private(assigned)
        self.out.worker = None
        self.out.where = where
        self.out.emit(Workers(worker, body))

    def _scope(self, label: int, block: Block) -> bool:
        """Emit a block, inside a scope if anything leaves it by this label. Returns whether something does."""
        left = any(isinstance(statement, Exit) and statement.label == label for statement in walk(block))
        if left:
            self.out.emit(Scope(label, block))
        else:
            self.out.block += block
        return left


def _counted(span: Span) -> Span:
    """The same items from a loop over 0, 1, 2 and so on, since a loop of the IR has a constant step."""
    return Span(0, trip_count(span), 1, span.role, lambda n: span.start + n * span.step)


def _by_value(value: Any) -> Any:
    return value[0] if isinstance(value, Array) and value.scalar else value


def _form(value: Any) -> Any:
    """The nesting of tuples in a value."""
    return tuple(map(_form, value)) if isinstance(value, tuple) else None


def _type_of(value: Any) -> Any:
    return value.dtype if isinstance(value, Value | Array) else None
