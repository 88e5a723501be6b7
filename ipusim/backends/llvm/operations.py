"""The primitive operations in LLVM IR, with the cases that LLVM leaves undefined spelled out."""

from ipusim.backends.libm import symbol_for
from ipusim.backends.llvm.text import Function, type_of
from ipusim.ir.code import COMPARISONS, LIBRARY_FUNCTIONS
from ipusim.ir.types import FLOAT16, FLOAT32, FLOAT64, DType

# The C library is reached under other names, so that LLVM cannot replace a call by its own arithmetic.
LIBRARY_PREFIX = "ipusim_"

_PURE = "nounwind willreturn memory(none)"
_FLOAT_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "rint"}
_ADDRESSES = {"offset": "add nsw", "stride": "mul nsw", "row_of": "udiv", "column_of": "urem"}


def operation(out: Function, op: str, dtype: DType, args: list[str]) -> str:
    """The result of an operation whose arguments all have type `dtype`."""
    if dtype is FLOAT16 and op not in ("neg", "abs"):
        wide_args = [cast(out, arg, FLOAT16, FLOAT32) for arg in args]
        wide = operation(out, op, FLOAT32, wide_args)
        return wide if op in COMPARISONS else cast(out, wide, FLOAT32, FLOAT16)
    if dtype.is_float:
        return _on_floats(out, op, dtype, *args)
    return _on_integers(out, op, dtype, *args)


def cast(out: Function, value: str, source: DType, target: DType) -> str:
    """A value in another type."""
    old = type_of(source)
    new = type_of(target)
    if old == new:
        return value
    # A host may have instructions for float16 only to and from float32, so every other cast goes that way.
    if source is FLOAT64 and target is FLOAT16:
        return cast(out, _round_to_odd(out, value), FLOAT32, FLOAT16)
    if FLOAT16 in (source, target) and FLOAT32 not in (source, target):
        single = cast(out, value, source, FLOAT32)
        return cast(out, single, FLOAT32, target)
    if source.is_float and not target.is_float:
        name = f"llvm.fpto{_sign(target)}i.sat.{new}.f{8 * source.itemsize}"
        return out.call(new, name, f"{old} {value}")
    return out.let(f"{_cast_instruction(source, target)} {old} {value} to {new}")


def _sign(dtype: DType) -> str:
    """The letter by which LLVM tells an integer instruction for signed numbers from that for unsigned ones."""
    return "s" if dtype.is_signed else "u"


def _cast_instruction(source: DType, target: DType) -> str:
    if source.is_float:
        return "fpext" if target.itemsize > source.itemsize else "fptrunc"
    if target.is_float:
        return f"{_sign(source)}itofp"
    if target.itemsize < source.itemsize:
        return "trunc"
    return "sext" if source.is_signed else "zext"


def _round_to_odd(out: Function, value: str) -> str:
    """A float32 that rounds to the same float16 as the double: truncated, with its last bit set if it is inexact."""
    near = out.let(f"fptrunc double {value} to float")
    back = out.let(f"fpext float {near} to double")
    rounded_size = out.call("double", "llvm.fabs.f64", f"double {back}")
    exact_size = out.call("double", "llvm.fabs.f64", f"double {value}")
    grew = out.let(f"fcmp ogt double {rounded_size}, {exact_size}")
    excess = out.let(f"zext i1 {grew} to i32")
    inexact = out.let(f"fcmp one double {back}, {value}")
    last_bit = out.let(f"zext i1 {inexact} to i32")
    bits = out.let(f"bitcast float {near} to i32")
    truncated = out.let(f"sub i32 {bits}, {excess}")
    odd = out.let(f"or i32 {truncated}, {last_bit}")
    return out.let(f"bitcast i32 {odd} to float")


def _on_floats(out: Function, op: str, dtype: DType, x: str, y: str = "") -> str:
    kind = type_of(dtype)
    if op in LIBRARY_FUNCTIONS:
        args = [f"{kind} {arg}" for arg in (x, y) if arg]
        return out.call(kind, LIBRARY_PREFIX + symbol_for(op, dtype), *args, attributes=_PURE)
    if op in _FLOAT_INTRINSICS:
        return out.call(kind, f"llvm.{_FLOAT_INTRINSICS[op]}.f{8 * dtype.itemsize}", f"{kind} {x}")
    if op in COMPARISONS:
        # With a NaN, an ordered comparison is false and an unordered one true.
        order = "u" if op == "ne" else "o"
        return out.let(f"fcmp {order}{op} {kind} {x}, {y}")
    if op in ("min", "max"):
        comparison = "olt" if op == "min" else "ogt"
        wins = out.let(f"fcmp {comparison} {kind} {x}, {y}")
        is_nan = out.let(f"fcmp uno {kind} {x}, {x}")
        takes_x = out.let(f"or i1 {wins}, {is_nan}")
        return out.let(f"select i1 {takes_x}, {kind} {x}, {kind} {y}")
    if op == "neg":
        return out.let(f"fneg {kind} {x}")
    return out.let(f"f{op} {kind} {x}, {y}")


def _on_integers(out: Function, op: str, dtype: DType, x: str, y: str = "") -> str:
    kind = type_of(dtype)
    match op:
        case "eq" | "ne":
            return out.let(f"icmp {op} {kind} {x}, {y}")
        case "lt" | "le" | "gt" | "ge":
            return out.let(f"icmp {_sign(dtype)}{op} {kind} {x}, {y}")
        case "neg":
            return out.let(f"sub {kind} 0, {x}")
        case "not":
            return out.let(f"xor {kind} {x}, -1")
        case "min" | "max":
            return out.call(kind, f"llvm.{_sign(dtype)}{op}.{kind}", f"{kind} {x}", f"{kind} {y}")
        case "abs" | "clz":
            # The flag keeps abs defined for the most negative number, and clz for zero.
            name = "abs" if op == "abs" else "ctlz"
            return out.call(kind, f"llvm.{name}.{kind}", f"{kind} {x}", "i1 false")
        case "popcount":
            return out.call(kind, f"llvm.ctpop.{kind}", f"{kind} {x}")
        case "shl" | "shr":
            return _shift(out, op, dtype, x, y)
        case "floordiv" | "mod":
            return _divide(out, op, dtype, x, y)
    return out.let(f"{_ADDRESSES.get(op, op)} {kind} {x}, {y}")


def _shift(out: Function, op: str, dtype: DType, x: str, count: str) -> str:
    """A shift, in which a count outside the width shifts every bit out. Taken as unsigned, a negative one is huge."""
    kind = type_of(dtype)
    width = 8 * dtype.itemsize
    if op == "shr" and dtype.is_signed:
        limited = out.call(kind, f"llvm.umin.{kind}", f"{kind} {count}", f"{kind} {width - 1}")
        return out.let(f"ashr {kind} {x}, {limited}")
    instruction = "shl" if op == "shl" else "lshr"
    shifted = out.let(f"{instruction} {kind} {x}, {count}")
    in_range = out.let(f"icmp ult {kind} {count}, {width}")
    return out.let(f"select i1 {in_range}, {kind} {shifted}, {kind} 0")


def _divide(out: Function, op: str, dtype: DType, x: str, y: str) -> str:
    """Python's x // y or x % y. The divisors that can trap, 0 and -1, become 1; for them x // y is x * y."""
    kind = type_of(dtype)
    traps = out.let(f"icmp eq {kind} {y}, 0")
    if dtype.is_signed:
        is_minus_one = out.let(f"icmp eq {kind} {y}, -1")
        traps = out.let(f"or i1 {traps}, {is_minus_one}")
    divisor = out.let(f"select i1 {traps}, {kind} 1, {kind} {y}")
    quotient = out.let(f"{_sign(dtype)}div {kind} {x}, {divisor}")
    rest = out.let(f"{_sign(dtype)}rem {kind} {x}, {divisor}")
    if dtype.is_signed:
        # LLVM rounds towards zero: -7 by 2 is -3 with a rest of -1, where Python has -4 with a rest of 1.
        signs = out.let(f"xor {kind} {rest}, {divisor}")
        opposite = out.let(f"icmp slt {kind} {signs}, 0")
        inexact = out.let(f"icmp ne {kind} {rest}, 0")
        too_high = out.let(f"and i1 {opposite}, {inexact}")
        # -1, which has every bit set, or else 0.
        down = out.let(f"sext i1 {too_high} to {kind}")
        quotient = out.let(f"add {kind} {quotient}, {down}")
        correction = out.let(f"and {kind} {divisor}, {down}")
        rest = out.let(f"add {kind} {rest}, {correction}")
    if op == "mod":
        return rest
    product = out.let(f"mul {kind} {x}, {y}")
    return out.let(f"select i1 {traps}, {kind} {product}, {kind} {quotient}")
