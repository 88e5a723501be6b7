"""Double-word arithmetic, written out in float32 operations with no fused multiply-add.

The algorithms and their relative error bounds, with u = 2^-24, are those of Joldes, Muller and Popescu, "Tight and
rigorous error bounds for basic building blocks of double-word arithmetic" (2017). The square root is that of Lefevre,
Louvet, Muller, Picot and Rideau (2022). A word whose `lo` is None is known to be a plain float, which saves operations.
"""

from typing import NamedTuple

import numpy as np

from ipusim.errors import TraceError
from ipusim.ir.builder import Builder
from ipusim.ir.code import Atom, Const, Op
from ipusim.ir.types import FLOAT32, TWOFLOAT32

_ZERO = Const(0.0, FLOAT32)
_SPLITTER = Const(4097.0, FLOAT32)


class Word(NamedTuple):
    hi: Atom
    lo: Atom | None = None

    @property
    def low(self) -> Atom:
        return _ZERO if self.lo is None else self.lo


class DoubleWords:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.op = builder.op

    def split(self, value: Atom) -> Word:
        if isinstance(value, Const):
            hi, lo = TWOFLOAT32.encode(np.float64(value.value)).item()
            return Word(Const(hi, FLOAT32), Const(lo, FLOAT32) if lo else None)
        for statement in reversed(self.builder.block):
            if isinstance(statement, Op) and statement.out == value and statement.op == "pair":
                hi, lo = statement.args
                return Word(hi, None if lo is _ZERO else lo)
        return Word(self.op("hi", value, dtype=FLOAT32), self.op("lo", value, dtype=FLOAT32))

    def join(self, word: Word) -> Atom:
        # The copy keeps the pair's meaning if `hi` is a variable that changes before the pair is split again.
        return self.op("pair", self.op("copy", word.hi), word.low, dtype=TWOFLOAT32)

    def apply(self, name: str, *values: Atom) -> Atom:
        words = [self.split(value) for value in values]
        if name in ("lt", "le", "gt", "ge", "eq", "ne"):
            return self.compare(name, *words)
        if name not in ("add", "sub", "mul", "div", "neg", "abs", "sqrt", "min", "max", "floor", "ceil", "trunc"):
            raise TraceError(f"twofloat32 has no '{name}'. Convert with .astype(float64) or .astype(float32) first.")
        return self.join(getattr(self, name)(*words))

    def add(self, x: Word, y: Word) -> Word:
        """2u^2 with a plain float (algorithm 4), else 3u^2 + 13u^3 (algorithm 6)."""
        s = self._two_sum(x.hi, y.hi)
        if x.lo is None or y.lo is None:
            return self._fast_two_sum(s.hi, self.op("add", y.low if x.lo is None else x.lo, s.low))
        t = self._two_sum(x.lo, y.lo)
        v = self._fast_two_sum(s.hi, self.op("add", s.low, t.hi))
        return self._fast_two_sum(v.hi, self.op("add", t.low, v.low))

    def sub(self, x: Word, y: Word) -> Word:
        return self.add(x, self.neg(y))

    def mul(self, x: Word, y: Word) -> Word:
        """1.5u^2 + 4u^3 with a plain float (algorithm 7), else 7u^2 (algorithm 10)."""
        if x.lo is None:
            x, y = y, x
        c = self._two_product(x.hi, y.hi)
        if x.lo is None:
            return c
        if y.lo is None:
            t = self._fast_two_sum(c.hi, self.op("mul", x.lo, y.hi))
            return self._fast_two_sum(t.hi, self.op("add", t.low, c.low))
        cross = self.op("add", self.op("mul", x.hi, y.lo), self.op("mul", x.lo, y.hi))
        return self._fast_two_sum(c.hi, self.op("add", c.low, cross))

    def div(self, x: Word, y: Word) -> Word:
        """3u^2 by a plain float (algorithm 15), else 15u^2 + 56u^3 (algorithm 17)."""
        quotient = self.op("div", x.hi, y.hi)
        back = self.mul(y, Word(quotient))
        high = self.op("sub", x.hi, back.hi)
        if y.lo is None:
            remainder = self.op("add", self.op("sub", high, back.low), x.low)
        else:
            remainder = self.op("add", high, self.op("sub", x.low, back.low))
        return self._fast_two_sum(quotient, self.op("div", remainder, y.hi))

    def sqrt(self, x: Word) -> Word:
        """25/8 u^2."""
        root = self.op("sqrt", x.hi)
        square = self._two_product(root, root)
        remainder = self.op("add", x.low, self.op("sub", self.op("sub", x.hi, square.hi), square.low))
        refined = self._fast_two_sum(root, self.op("div", remainder, self.op("add", root, root)))
        return self._select(self.op("eq", x.hi, _ZERO), Word(root), refined)

    def neg(self, x: Word) -> Word:
        return Word(self.op("neg", x.hi), None if x.lo is None else self.op("neg", x.lo))

    def abs(self, x: Word) -> Word:
        return self._select(self.op("lt", x.hi, _ZERO), self.neg(x), x)

    def min(self, x: Word, y: Word) -> Word:
        return self._select(self.op("or", self.compare("lt", x, y), self.op("ne", x.hi, x.hi)), x, y)

    def max(self, x: Word, y: Word) -> Word:
        return self._select(self.op("or", self.compare("gt", x, y), self.op("ne", x.hi, x.hi)), x, y)

    def floor(self, x: Word) -> Word:
        whole = self.op("floor", x.hi)
        return self._select(self.op("eq", whole, x.hi), self._fast_two_sum(whole, self.op("floor", x.low)), Word(whole))

    def ceil(self, x: Word) -> Word:
        return self.neg(self.floor(self.neg(x)))

    def trunc(self, x: Word) -> Word:
        return self._select(self.op("lt", x.hi, _ZERO), self.ceil(x), self.floor(x))

    def compare(self, name: str, x: Word, y: Word) -> Atom:
        return self.op("select", self.op("eq", x.hi, y.hi), self.op(name, x.low, y.low), self.op(name, x.hi, y.hi))

    def _select(self, condition: Atom, x: Word, y: Word) -> Word:
        return Word(self.op("select", condition, x.hi, y.hi), self.op("select", condition, x.low, y.low))

    def _fast_two_sum(self, a: Atom, b: Atom) -> Word:
        total = self.op("add", a, b)
        return Word(total, self.op("sub", b, self.op("sub", total, a)))

    def _two_sum(self, a: Atom, b: Atom) -> Word:
        total = self.op("add", a, b)
        a_part = self.op("sub", total, b)
        b_part = self.op("sub", total, a_part)
        return Word(total, self.op("add", self.op("sub", a, a_part), self.op("sub", b, b_part)))

    def _halves(self, a: Atom) -> tuple[Atom, Atom]:
        """Veltkamp's splitting into two 12-bit parts. It overflows above 2^115."""
        scaled = self.op("mul", _SPLITTER, a)
        high = self.op("add", scaled, self.op("sub", a, scaled))
        return high, self.op("sub", a, high)

    def _two_product(self, a: Atom, b: Atom) -> Word:
        """Dekker's exact product."""
        product = self.op("mul", a, b)
        (a_high, a_low), (b_high, b_low) = self._halves(a), self._halves(b)
        error = self.op("sub", self.op("mul", a_high, b_high), product)
        for left, right in ((a_high, b_low), (a_low, b_high), (a_low, b_low)):
            error = self.op("add", error, self.op("mul", left, right))
        return Word(product, error)
