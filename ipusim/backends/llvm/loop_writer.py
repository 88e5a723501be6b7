"""Writes a function of `host_loops` as LLVM IR, from its Python source. Functions that it calls are written inline."""

import ast
import inspect
import itertools
import struct
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

_TYPES = {"bool": "i1", "int": "i64", "float": "double", "none": "void"}
_WIDENING = ("bool", "int", "float")
_CONVERSIONS = {("bool", "int"): "zext", ("bool", "float"): "uitofp", ("int", "float"): "sitofp"}
_ON_INTEGERS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "ashr",
}
_ON_FLOATS = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
# For integers, and for floats.
_COMPARISONS = {
    ast.Eq: ("eq", "oeq"),
    ast.NotEq: ("ne", "une"),
    ast.Lt: ("slt", "olt"),
    ast.LtE: ("sle", "ole"),
    ast.Gt: ("sgt", "ogt"),
    ast.GtE: ("sge", "oge"),
}
_DECLARATIONS = "declare double @llvm.fabs.f64(double)\ndeclare i64 @llvm.fptosi.sat.i64.f64(double)"


class _Number(NamedTuple):
    type: str
    text: str


class _Variable(NamedTuple):
    type: str
    address: str


class _Array(NamedTuple):
    dtype: np.dtype
    address: str
    length: str
    position: int

    @property
    def element(self) -> str:
        if self.dtype.kind == "f":
            return {4: "float", 8: "double"}[self.dtype.itemsize]
        return f"i{8 * self.dtype.itemsize}"


@dataclass
class _Scope:
    """One function while it is written. `loops` has the labels for `continue` and `break`, innermost last."""

    function: Callable[..., Any]
    end: str
    names: dict[str, _Variable | _Array] = field(default_factory=dict)
    loops: list[tuple[str, str]] = field(default_factory=list)
    line: int = 0


class LoopWriter:
    """A module with the function `entry`, as `text`.

    `entry` takes a pointer, and then each number, and each array's address and length. If it fails, it stores an index
    into `faults` through that pointer. `written` has the positions of the arrays that it may change.
    """

    def __init__(self, function: Callable[..., Any], types: tuple[np.dtype | str, ...]) -> None:
        self.faults: list[tuple[type[Exception], str]] = []
        self.written: set[int] = set()
        self._numbers = itertools.count()
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._scope = _Scope(function, "")
        parameters = ["ptr %fault"]
        arguments: list[_Number | _Array] = []
        for position, each in enumerate(types):
            name = f"%argument{position}"
            if isinstance(each, str):
                parameters.append(f"{_TYPES[each]} {name}")
                arguments.append(_Number(each, name))
            elif each.kind in "biu" or each in (np.float32, np.float64):
                parameters.append(f"ptr {name}, i64 {name}.length")
                arguments.append(_Array(each, name, f"{name}.length", position))
            else:
                raise TypeError(f"{function.__name__}: a compiled loop cannot take an array of {each}.")
        result = self._inline(function, arguments)
        self.result_type = result.type
        returned = _TYPES[result.type]
        head = f"define {'zeroext ' * (result.type == 'bool')}{returned} @entry({', '.join(parameters)}) {{"
        failure = "ret void" if result.type == "none" else f"ret {returned} zeroinitializer"
        tail = [f"ret {returned} {result.text}", "failed:", failure, "}", _DECLARATIONS]
        self.text = "\n".join([head, *self._allocations, *self._lines, *tail])

    def _inline(self, function: Callable[..., Any], arguments: list[_Number | _Array]) -> _Number:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        assert isinstance(definition, ast.FunctionDef)
        if len(arguments) != len(definition.args.args):
            raise TypeError(f"{function.__name__} takes {len(definition.args.args)} arguments, not {len(arguments)}.")
        caller = self._scope
        self._scope = scope = _Scope(function, self._label())
        for parameter, argument in zip(definition.args.args, arguments, strict=True):
            if isinstance(argument, _Array):
                scope.names[parameter.arg] = argument
            else:
                self._set(parameter.arg, argument)
        self._statements(definition.body)
        self._enter(scope.end)
        self._scope = caller
        result = scope.names.get("return")
        return self._get(result) if isinstance(result, _Variable) else _Number("none", "")

    def _statements(self, nodes: list[ast.stmt]) -> None:
        for node in nodes:
            self._scope.line = node.lineno
            self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([target], value):
                self._assign(target, self._number(value))
            case ast.AugAssign(target, operator, value):
                self._assign(target, self._arithmetic(operator, self._number(target), self._number(value)))
            case ast.If(test, body, otherwise):
                yes, no, end = self._label(), self._label(), self._label()
                self._branch(self._number(test), yes, no)
                self._statements(body)
                self._jump(end, then=no)
                self._statements(otherwise)
                self._enter(end)
            case ast.While(test, body, []):
                self._loop(lambda: self._number(test), body)
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), limits), body, []):
                self._count(name, limits, body)
            case ast.Continue():
                self._jump(self._scope.loops[-1][0], then=self._label())
            case ast.Break():
                self._jump(self._scope.loops[-1][1], then=self._label())
            case ast.Return(value):
                if value is not None:
                    self._set("return", self._number(value))
                self._jump(self._scope.end, then=self._label())
            case ast.Expr(ast.Call() as call):
                self._value(call)
            case ast.Expr(ast.Constant()) | ast.Pass():
                pass
            case _:
                raise self._refusal(f"`{ast.unparse(node).splitlines()[0]}` cannot be compiled")

    def _loop(self, goes_on: Callable[[], _Number], body: list[ast.stmt], begin: Callable[[], Any] = tuple) -> None:
        test, inside, end = self._label(), self._label(), self._label()
        self._enter(test)
        self._branch(goes_on(), inside, end)
        begin()
        self._scope.loops.append((test, end))
        self._statements(body)
        self._scope.loops.pop()
        self._jump(test, then=end)

    def _count(self, name: str, limits: list[ast.expr], body: list[ast.stmt]) -> None:
        step = ast.literal_eval(limits[2]) if len(limits) == 3 else 1
        start = self._number(limits[0]) if len(limits) > 1 else _constant(0)
        stop = self._number(limits[1] if len(limits) > 1 else limits[0])
        counter = self._set(self._label(), start)

        def begin() -> None:
            value = self._get(counter)
            self._set(name, value)
            self._store(counter, self._arithmetic(ast.Add(), value, _constant(step)))

        self._loop(lambda: self._compare(ast.Lt() if step > 0 else ast.Gt(), self._get(counter), stop), body, begin)

    def _assign(self, target: ast.expr, value: _Number) -> None:
        if isinstance(target, ast.Name):
            self._set(target.id, value)
            return
        array, address = self._element(target)
        self.written.add(array.position)
        if array.dtype.kind == "b":
            text = self._emit(f"zext i1 {self._truth(value)} to i8")
        else:
            wide = "float" if array.dtype.kind == "f" else "int"
            text = self._widen(value, wide)
            if array.dtype.itemsize < 8:
                text = self._emit(f"{'fp' * (wide == 'float')}trunc {_TYPES[wide]} {text} to {array.element}")
        self._lines.append(f"store {array.element} {text}, ptr {address}, align 1")

    def _value(self, node: ast.expr) -> _Number | _Array:
        match node:
            case ast.Constant(bool() | int() | float() as value):
                return _constant(value)
            case ast.Name(name) if name in self._scope.names:
                found = self._scope.names[name]
                return found if isinstance(found, _Array) else self._get(found)
            case ast.Name(name) if isinstance(self._scope.function.__globals__.get(name), int | float):
                return _constant(self._scope.function.__globals__[name])
            case ast.Subscript():
                return self._load(*self._element(node))
            case ast.BinOp(left, operator, right):
                return self._arithmetic(operator, self._number(left), self._number(right))
            case ast.UnaryOp(ast.USub(), operand):
                return self._arithmetic(ast.Mult(), _constant(-1), self._number(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return self._compare(ast.Eq(), self._number(operand), _constant(0))
            case ast.Compare(left, [operator], [right]) if type(operator) in _COMPARISONS:
                return self._compare(operator, self._number(left), self._number(right))
            case ast.Compare(left, [first, second], [middle, right]):
                halves: list[ast.expr] = [ast.Compare(left, [first], [middle]), ast.Compare(middle, [second], [right])]
                return self._value(ast.BoolOp(ast.And(), halves))
            case ast.BoolOp(operator, [first, *rest]):
                others = ast.BoolOp(operator, rest) if len(rest) > 1 else rest[0]
                if isinstance(operator, ast.And):
                    return self._choose(first, others, ast.Constant(False))
                return self._choose(first, ast.Constant(True), others)
            case ast.IfExp(test, body, otherwise):
                return self._choose(test, body, otherwise)
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, [self._value(argument) for argument in arguments])
        raise self._refusal(f"`{ast.unparse(node)}` cannot be compiled")

    def _number(self, node: ast.expr) -> _Number:
        value = self._value(node)
        if isinstance(value, _Array) or value.type == "none":
            raise self._refusal(f"`{ast.unparse(node)}` is not a number")
        return value

    def _call(self, name: str, arguments: list[_Number | _Array]) -> _Number:
        match name, arguments:
            case "len", [_Array() as array]:
                return _Number("int", array.length)
            case "min" | "max", [_Number() as first, _Number() as second]:
                second_wins = self._compare(ast.Lt() if name == "min" else ast.Gt(), second, first)
                return self._select(second_wins, second, first)
            case "abs", [_Number("float", text)]:
                return _Number("float", self._emit(f"call double @llvm.fabs.f64(double {text})"))
            case "abs", [_Number() as value]:
                return self._call("max", [value, self._arithmetic(ast.Sub(), _constant(0), value)])
            case "int", [_Number("float", text)]:
                return _Number("int", self._emit(f"call i64 @llvm.fptosi.sat.i64.f64(double {text})"))
            case "int" | "float", [_Number() as value]:
                return _Number(name, self._widen(value, name))
        callee = getattr(self._scope.function.__globals__.get(name), "__wrapped__", None)
        if callee is None:
            raise self._refusal(f"this call of `{name}` cannot be compiled")
        return self._inline(callee, arguments)

    def _choose(self, test: ast.expr, chosen: ast.expr, otherwise: ast.expr) -> _Number:
        """Evaluates only one of the two."""
        yes, no, end = self._label(), self._label(), self._label()
        self._branch(self._number(test), yes, no)
        result = self._set(self._label(), self._number(chosen))
        self._jump(end, then=no)
        self._store(result, self._number(otherwise))
        self._enter(end)
        return self._get(result)

    def _select(self, condition: _Number, chosen: _Number, otherwise: _Number) -> _Number:
        type_, first, second = self._alike(chosen, otherwise)
        word = _TYPES[type_]
        return _Number(type_, self._emit(f"select i1 {condition.text}, {word} {first}, {word} {second}"))

    def _compare(self, operator: ast.cmpop, left: _Number, right: _Number) -> _Number:
        type_, first, second = self._alike(left, right)
        on_integers, on_floats = _COMPARISONS[type(operator)]
        instruction = f"icmp {on_integers} i64" if type_ == "int" else f"fcmp {on_floats} double"
        return _Number("bool", self._emit(f"{instruction} {first}, {second}"))

    def _arithmetic(self, operator: ast.operator, left: _Number, right: _Number) -> _Number:
        type_, first, second = self._alike(left, right, "float" if isinstance(operator, ast.Div) else "int")
        if isinstance(operator, ast.Div | ast.FloorDiv | ast.Mod):
            self._require(self._truth(right), ZeroDivisionError, "division by zero")
        if type_ == "int" and isinstance(operator, ast.FloorDiv | ast.Mod):
            return self._divide(first, second, wants_remainder=isinstance(operator, ast.Mod))
        instruction = (_ON_INTEGERS if type_ == "int" else _ON_FLOATS).get(type(operator))
        if instruction is None:
            raise self._refusal(f"{type(operator).__name__} of {type_}s cannot be compiled")
        return _Number(type_, self._emit(f"{instruction} {_TYPES[type_]} {first}, {second}"))

    def _divide(self, dividend: str, divisor: str, wants_remainder: bool) -> _Number:
        """The processor rounds a quotient towards zero, and Python rounds it down."""
        remainder = self._emit(f"srem i64 {dividend}, {divisor}")
        inexact = self._emit(f"icmp ne i64 {remainder}, 0")
        signs = self._emit(f"xor i64 {remainder}, {divisor}")
        signs_differ = self._emit(f"icmp slt i64 {signs}, 0")
        rounded_up = _Number("bool", self._emit(f"and i1 {inexact}, {signs_differ}"))
        if wants_remainder:
            correction = self._select(rounded_up, _Number("int", divisor), _constant(0))
            return self._arithmetic(ast.Add(), _Number("int", remainder), correction)
        return self._arithmetic(ast.Sub(), _Number("int", self._emit(f"sdiv i64 {dividend}, {divisor}")), rounded_up)

    def _alike(self, left: _Number, right: _Number, least: str = "int") -> tuple[str, str, str]:
        """The wider type of the two, and each in that type."""
        type_ = max(left.type, right.type, least, key=_WIDENING.index)
        return type_, self._widen(left, type_), self._widen(right, type_)

    def _widen(self, value: _Number, type_: str) -> str:
        if value.type == type_:
            return value.text
        if (value.type, type_) not in _CONVERSIONS:
            raise self._refusal(f"a value of type {value.type} is used where the type is {type_}")
        return self._emit(f"{_CONVERSIONS[value.type, type_]} {_TYPES[value.type]} {value.text} to {_TYPES[type_]}")

    def _truth(self, value: _Number) -> str:
        return value.text if value.type == "bool" else self._compare(ast.NotEq(), value, _constant(0)).text

    def _element(self, node: ast.expr) -> tuple[_Array, str]:
        """The array of `array[index]`, and the element's address."""
        if not isinstance(node, ast.Subscript) or not isinstance(array := self._value(node.value), _Array):
            raise self._refusal(f"`{ast.unparse(node)}` is not an element of an array")
        index = self._widen(self._number(node.slice), "int")
        inside = self._emit(f"icmp ult i64 {index}, {array.length}")
        self._require(inside, IndexError, f"`{ast.unparse(node)}` is out of bounds")
        return array, self._emit(f"getelementptr {array.element}, ptr {array.address}, i64 {index}")

    def _load(self, array: _Array, address: str) -> _Number:
        text = self._emit(f"load {array.element}, ptr {address}, align 1")
        if array.dtype.kind == "b":
            return _Number("bool", self._emit(f"icmp ne i8 {text}, 0"))
        type_ = "float" if array.dtype.kind == "f" else "int"
        if array.dtype.itemsize < 8:
            extension = {"f": "fpext", "i": "sext", "u": "zext"}[array.dtype.kind]
            text = self._emit(f"{extension} {array.element} {text} to {_TYPES[type_]}")
        return _Number(type_, text)

    def _set(self, name: str, value: _Number) -> _Variable:
        if name not in self._scope.names:
            address = f"%{self._label()}"
            word = _TYPES[value.type]
            self._allocations += [f"{address} = alloca {word}", f"store {word} zeroinitializer, ptr {address}"]
            self._scope.names[name] = _Variable(value.type, address)
        variable = self._scope.names[name]
        if isinstance(variable, _Array):
            raise self._refusal(f"the array `{name}` cannot be replaced")
        self._store(variable, value)
        return variable

    def _store(self, variable: _Variable, value: _Number) -> None:
        text = self._widen(value, variable.type)
        self._lines.append(f"store {_TYPES[variable.type]} {text}, ptr {variable.address}")

    def _get(self, variable: _Variable) -> _Number:
        return _Number(variable.type, self._emit(f"load {_TYPES[variable.type]}, ptr {variable.address}"))

    def _require(self, condition: str, error: type[Exception], message: str) -> None:
        holds, fails = self._label(), self._label()
        self._lines += [f"br i1 {condition}, label %{holds}, label %{fails}", f"{fails}:"]
        self._lines.append(f"store i64 {len(self.faults)}, ptr %fault")
        self._jump("failed", then=holds)
        self.faults.append((error, f"{self._place()}: {message}."))

    def _branch(self, condition: _Number, yes: str, no: str) -> None:
        """Goes on writing at `yes`."""
        truth = self._truth(condition)
        self._lines += [f"br i1 {truth}, label %{yes}, label %{no}", f"{yes}:"]

    def _jump(self, target: str, then: str) -> None:
        self._lines += [f"br label %{target}", f"{then}:"]

    def _enter(self, label: str) -> None:
        self._jump(label, then=label)

    def _emit(self, instruction: str) -> str:
        name = f"%{self._label()}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def _label(self) -> str:
        return f"n.{next(self._numbers)}"

    def _place(self) -> str:
        code = self._scope.function.__code__
        return f"{code.co_name} ({code.co_filename}, line {code.co_firstlineno + self._scope.line - 1})"

    def _refusal(self, reason: str) -> TypeError:
        return TypeError(f"{self._place()}: {reason}.")


def _constant(value: bool | int | float) -> _Number:
    if isinstance(value, bool):
        return _Number("bool", str(value).lower())
    if isinstance(value, int):
        return _Number("int", str(value))
    return _Number("float", "0x" + struct.pack(">d", value).hex())
