"""The matrix unit as a register-blocked product.

Vectors run across output columns, so each element still sums its products one at a time, in ascending order.
"""

from dataclasses import dataclass

from ipusim.backends.llvm.text import ROLLED, UNROLLED_TWICE, Function, type_of
from ipusim.ir.types import FLOAT16, DType

_BLOCK_ROWS = 4
_STRIP_WIDTHS = (16, 8, 4, 2, 1)


@dataclass(frozen=True)
class Matrix:
    """A row-major matrix at `address`. The methods write the code that reaches its elements, always as float32."""

    address: str
    dtype: DType
    columns: int

    def at(self, out: Function, row: str, column: str) -> str:
        """The address of an element."""
        kind = type_of(self.dtype)
        row_start = out.at(self.address, f"[{self.columns} x {kind}]", row)
        return out.at(row_start, kind, column)

    def load(self, out: Function, place: str, count: int) -> str:
        """A vector of `count` neighbours in a row."""
        value = out.let(f"load <{count} x {type_of(self.dtype)}>, ptr {place}, align {self.dtype.itemsize}")
        if self.dtype is FLOAT16:
            return out.let(f"fpext <{count} x half> {value} to <{count} x float>")
        return value

    def store(self, out: Function, place: str, count: int, value: str) -> None:
        """Write a vector of `count` neighbours in a row."""
        if self.dtype is FLOAT16:
            value = out.let(f"fptrunc <{count} x float> {value} to <{count} x half>")
        out.do(f"store <{count} x {type_of(self.dtype)}> {value}, ptr {place}, align {self.dtype.itemsize}")


@dataclass(frozen=True)
class Product:
    """C = A B, or C += A B if `accumulate`. Only the number of `rows` of C and A is unknown until the code runs."""

    c: Matrix
    a: Matrix
    b: Matrix
    rows: str
    accumulate: bool

    def write(self, out: Function) -> None:
        """Write the product in blocks of C. 43 columns are cut into strips of 16, 16, 8, 2 and 1."""
        whole_blocks = out.let(f"and i64 {self.rows}, {-_BLOCK_ROWS}")
        start = 0
        for width in _STRIP_WIDTHS:
            strips = (self.c.columns - start) // width
            if not strips:
                continue
            stop = start + strips * width
            with out.loop(start, stop, width, (ROLLED,)) as column:
                with out.loop(0, whole_blocks, _BLOCK_ROWS, (ROLLED,)) as row:
                    self._block(out, row, _BLOCK_ROWS, column, width)
                with out.loop(whole_blocks, self.rows, 1, (ROLLED,)) as row:
                    self._block(out, row, 1, column, width)
            start = stop

    def _block(self, out: Function, first_row: str, height: int, column: str, width: int) -> None:
        """A block of C, which stays in registers, a vector for each row, until its sums are complete."""
        vector = f"<{width} x float>"
        rows = [out.let(f"add i64 {first_row}, {offset}") for offset in range(height)]
        places = [self.c.at(out, row, column) for row in rows]
        totals = [out.variable(vector) for _ in rows]
        for total, place in zip(totals, places, strict=True):
            initial = self.c.load(out, place, width) if self.accumulate else "zeroinitializer"
            out.do(f"store {vector} {initial}, ptr {total}")

        with out.loop(0, self.a.columns, 1, (UNROLLED_TWICE,)) as inner:
            right = self.b.load(out, self.b.at(out, inner, column), width)
            for total, row in zip(totals, rows, strict=True):
                left = self.a.load(out, self.a.at(out, row, inner), 1)
                every_lane = f"<{width} x i32> zeroinitializer"
                repeated = out.let(f"shufflevector <1 x float> {left}, <1 x float> poison, {every_lane}")
                term = out.let(f"fmul {vector} {repeated}, {right}")
                old = out.let(f"load {vector}, ptr {total}")
                new = out.let(f"fadd {vector} {old}, {term}")
                out.do(f"store {vector} {new}, ptr {total}")

        for total, place in zip(totals, places, strict=True):
            value = out.let(f"load {vector}, ptr {total}")
            self.c.store(out, place, width, value)
