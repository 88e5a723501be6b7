"""The primitive operations in LLVM IR, with the cases that LLVM leaves undefined spelled out."""

from ipusim.backends.libm import symbol_for
from ipusim.backends.llvm.text import Function, type_of
from ipusim.ir.code import COMPARISONS, LIBRARY_FUNCTIONS
from ipusim.ir.types import FLOAT16, FLOAT32, FLOAT64, DType

# The C library is reached under other names, so that LLVM cannot replace a call by its own arithmetic.
LIBRARY_PREFIX = "ipusim_"

_FLOAT_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "rint"}
_ADDRESSES = {"offset": "add nsw", "stride": "mul nsw", "row_of": "udiv", "column_of": "urem"}


def operation(out: Function, op: str, dtype: DType, args: list[str]) -> str:
    """An operation whose arguments all have type `dtype`."""
    if dtype is FLOAT16 and op not in ("neg", "abs"):
        wide = operation(out, op, FLOAT32, [cast(out, arg, FLOAT16, FLOAT32) for arg in args])
        return wide if op in COMPARISONS else cast(out, wide, FLOAT32, FLOAT16)
    return (_on_floats if dtype.is_float else _on_integers)(out, op, dtype, *args)


def cast(out: Function, value: str, source: DType, target: DType) -> str:
    old, new = type_of(source), type_of(target)
    if old == new:
        return value
    if source is FLOAT64 and target is FLOAT16:
        return cast(out, _round_to_odd(out, value), FLOAT32, FLOAT16)
    if FLOAT16 in (source, target) and FLOAT32 not in (source, target):
        return cast(out, cast(out, value, source, FLOAT32), FLOAT32, target)
    if source.is_float and not target.is_float:
        name = f"llvm.fpto{'s' if target.is_signed else 'u'}i.sat.{new}.f{8 * source.itemsize}"
        return out.call(new, name, f"{old} {value}")
    if source.is_float:
        instruction = "fpext" if target.itemsize > source.itemsize else "fptrunc"
    elif target.is_float:
        instruction = "sitofp" if source.is_signed else "uitofp"
    else:
        instruction = "trunc" if target.itemsize < source.itemsize else "sext" if source.is_signed else "zext"
    return out.let(f"{instruction} {old} {value} to {new}")


def _round_to_odd(out: Function, value: str) -> str:
    """A float32 that rounds to the same float16 as the double: truncated, with its last bit set if it is inexact."""
    near = out.let(f"fptrunc double {value} to float")
    back = out.let(f"fpext float {near} to double")
    sizes = [out.call("double", "llvm.fabs.f64", f"double {x}") for x in (back, value)]
    too_large = out.let(f"zext i1 {out.let(f'fcmp ogt double {sizes[0]}, {sizes[1]}')} to i32")
    inexact = out.let(f"zext i1 {out.let(f'fcmp one double {back}, {value}')} to i32")
    truncated = out.let(f"sub i32 {out.let(f'bitcast float {near} to i32')}, {too_large}")
    return out.let(f"bitcast i32 {out.let(f'or i32 {truncated}, {inexact}')} to float")


def _on_floats(out: Function, op: str, dtype: DType, x: str, y: str = "") -> str:
    kind = type_of(dtype)
    if op in LIBRARY_FUNCTIONS:
        args = [f"{kind} {arg}" for arg in (x, y) if arg]
        return out.call(
            kind, LIBRARY_PREFIX + symbol_for(op, dtype), *args, attributes="nounwind willreturn memory(none)"
        )
    if op in _FLOAT_INTRINSICS:
        return out.call(kind, f"llvm.{_FLOAT_INTRINSICS[op]}.f{8 * dtype.itemsize}", f"{kind} {x}")
    if op in COMPARISONS:
        return out.let(f"fcmp {'u' if op == 'ne' else 'o'}{op} {kind} {x}, {y}")
    if op in ("min", "max"):
        wins = out.let(f"fcmp {'olt' if op == 'min' else 'ogt'} {kind} {x}, {y}")
        first = out.let(f"or i1 {wins}, {out.let(f'fcmp uno {kind} {x}, {x}')}")
        return out.let(f"select i1 {first}, {kind} {x}, {kind} {y}")
    return out.let(f"fneg {kind} {x}" if op == "neg" else f"f{op} {kind} {x}, {y}")


def _on_integers(out: Function, op: str, dtype: DType, x: str, y: str = "") -> str:
    kind, sign, width = type_of(dtype), "s" if dtype.is_signed else "u", 8 * dtype.itemsize
    match op:
        case "lt" | "le" | "gt" | "ge" | "eq" | "ne":
            return out.let(f"icmp {'' if op in ('eq', 'ne') else sign}{op} {kind} {x}, {y}")
        case "neg" | "not":
            return out.let(f"sub {kind} 0, {x}" if op == "neg" else f"xor {kind} {x}, -1")
        case "min" | "max":
            return out.call(kind, f"llvm.{sign}{op}.{kind}", f"{kind} {x}", f"{kind} {y}")
        case "abs" | "clz":
            return out.call(kind, f"llvm.{'abs' if op == 'abs' else 'ctlz'}.{kind}", f"{kind} {x}", "i1 false")
        case "popcount":
            return out.call(kind, f"llvm.ctpop.{kind}", f"{kind} {x}")
        case "shr" if dtype.is_signed:
            return out.let(
                f"ashr {kind} {x}, {out.call(kind, f'llvm.umin.{kind}', f'{kind} {y}', f'{kind} {width - 1}')}"
            )
        case "shl" | "shr":
            shifted = out.let(f"{'shl' if op == 'shl' else 'lshr'} {kind} {x}, {y}")
            return out.let(f"select i1 {out.let(f'icmp ult {kind} {y}, {width}')}, {kind} {shifted}, {kind} 0")
        case "floordiv" | "mod":
            return _divide(out, op, dtype, x, y)
    return out.let(f"{_ADDRESSES.get(op, op)} {kind} {x}, {y}")


def _divide(out: Function, op: str, dtype: DType, x: str, y: str) -> str:
    """The divisors that can trap, 0 and -1, are replaced by 1; then x // y is x * y and x % y is 0."""
    kind, sign = type_of(dtype), "s" if dtype.is_signed else "u"
    special = out.let(f"icmp eq {kind} {y}, 0")
    if dtype.is_signed:
        special = out.let(f"or i1 {special}, {out.let(f'icmp eq {kind} {y}, -1')}")
    divisor = out.let(f"select i1 {special}, {kind} 1, {kind} {y}")
    quotient, rest = (out.let(f"{sign}{name} {kind} {x}, {divisor}") for name in ("div", "rem"))
    if dtype.is_signed:
        opposite = out.let(f"icmp slt {kind} {out.let(f'xor {kind} {rest}, {divisor}')}, 0")
        down = out.let(f"sext i1 {out.let(f'and i1 {opposite}, ' + out.let(f'icmp ne {kind} {rest}, 0'))} to {kind}")
        quotient = out.let(f"add {kind} {quotient}, {down}")
        rest = out.let(f"add {kind} {rest}, {out.let(f'and {kind} {divisor}, {down}')}")
    if op == "mod":
        return rest
    return out.let(f"select i1 {special}, {kind} {out.let(f'mul {kind} {x}, {y}')}, {kind} {quotient}")
