"""The matrix unit as a register-blocked product.

Vectors run across output columns, so each element still sums its products one at a time, in ascending order.
"""

from ipusim.backends.llvm.text import Function, type_of
from ipusim.ir.code import MatrixMultiply
from ipusim.ir.types import FLOAT16, DType

_ROWS = 4
_COLUMNS = (16, 8, 4, 2, 1)


def multiply(out: Function, product: MatrixMultiply, c: str, a: str, b: str, m: str, n: int, k: int) -> None:
    """The columns are split into strips of fixed widths, since `n` and `k` are known."""
    whole = out.let(f"and i64 {m}, {-_ROWS}")
    start = 0
    for width in _COLUMNS:
        stop = start + (n - start) // width * width
        if stop > start:
            with out.loop(start, stop, width, '!{!"llvm.loop.unroll.disable"}') as column:
                for first, last, rows in ((0, whole, _ROWS), (whole, m, 1)):
                    with out.loop(first, last, rows, '!{!"llvm.loop.unroll.disable"}') as row:
                        _block(out, product, (c, a, b), row, rows, column, width, n, k)
        start = stop


def _block(
    out: Function,
    product: MatrixMultiply,
    bases: tuple[str, ...],
    row: str,
    rows: int,
    column: str,
    width: int,
    n: int,
    k: int,
) -> None:
    vector = f"<{width} x float>"

    def address(matrix: int, dtype: DType, i: str, length: int, j: str) -> str:
        return out.at(out.at(bases[matrix], f"[{length} x {type_of(dtype)}]", i), type_of(dtype), j)

    def load(place: str, dtype: DType, count: int) -> str:
        value = out.let(f"load <{count} x {type_of(dtype)}>, ptr {place}, align {dtype.itemsize}")
        return out.let(f"fpext <{count} x half> {value} to <{count} x float>") if dtype is FLOAT16 else value

    numbers = [out.let(f"add i64 {row}, {offset}") for offset in range(rows)]
    results = [address(0, product.c.dtype, number, n, column) for number in numbers]
    totals = [out.variable(vector) for _ in numbers]
    for total, result in zip(totals, results, strict=True):
        first = load(result, product.c.dtype, width) if product.accumulate else "zeroinitializer"
        out.do(f"store {vector} {first}, ptr {total}")
    with out.loop(0, k, 1, '!{!"llvm.loop.unroll.count", i32 2}') as inner:
        right = load(address(2, product.b.dtype, inner, n, column), product.b.dtype, width)
        for total, number in zip(totals, numbers, strict=True):
            left = load(address(1, product.a.dtype, number, k, inner), product.a.dtype, 1)
            spread = out.let(f"shufflevector <1 x float> {left}, <1 x float> poison, <{width} x i32> zeroinitializer")
            term, old = out.let(f"fmul {vector} {spread}, {right}"), out.let(f"load {vector}, ptr {total}")
            out.do(f"store {vector} {out.let(f'fadd {vector} {old}, {term}')}, ptr {total}")
    for total, result in zip(totals, results, strict=True):
        value, dtype = out.let(f"load {vector}, ptr {total}"), product.c.dtype
        value = out.let(f"fptrunc {vector} {value} to <{width} x half>") if dtype is FLOAT16 else value
        out.do(f"store <{width} x {type_of(dtype)}> {value}, ptr {result}, align {dtype.itemsize}")
