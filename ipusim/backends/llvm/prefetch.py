"""Fetches the next tile's data into the host's cache while the current tile computes.

A sparse kernel reads a few kilobytes each from many arrays, too little for the hardware to see a pattern. So the lines
of the next tile are listed, and every pass of an outer loop asks for a few, at the pace that suited the previous tile.
"""

from collections.abc import Sequence

from ipusim.backends.llvm.text import Function

_LINE = 64
_MAX_LINES = 1 << 13
_FRACTION_BITS = 12
_ROLLED = '!{!"llvm.loop.unroll.disable"}, !{!"llvm.loop.interleave.count", i32 1}'
# The words of the state. The cursor and the pace are fixed-point numbers of lines.
_CURSOR, _PACE, _COUNT, _LINES = range(4)


def make_state(out: Function, burst: int) -> str:
    state = out.variable(f"[{_LINES + _MAX_LINES + burst} x i64]", None)
    for word, value in ((_CURSOR, 0), (_PACE, burst << _FRACTION_BITS), (_COUNT, 0)):
        out.set_word(state, word, value)
    return state


def list_lines(out: Function, state: str, ranges: Sequence[tuple[str, str]], burst: int) -> None:
    """Start on the given (address, bytes) ranges."""
    count, cursor, pace = (out.word(state, word) for word in (_COUNT, _CURSOR, _PACE))
    passes = out.let(f"udiv i64 {cursor}, {pace}")
    first = out.let(f"icmp eq i64 {passes}, 0")
    count, table = "0", out.at(state, "i64", _LINES)
    _define_lister(out)
    for address, size in ranges:
        count = out.let(f"call i64 @list_range(ptr {table}, i64 {count}, ptr {address}, i64 {size})")
    for extra in range(burst):
        out.do(f"store ptr {state}, ptr {out.at(out.at(state, 'i64', _LINES + extra), 'i64', count)}")
    needed = out.let(f"udiv i64 {out.let(f'shl i64 {count}, {_FRACTION_BITS}')}, {out.let(f'or i64 {passes}, 1')}")
    pace = out.let(f"select i1 {first}, i64 {pace}, i64 {out.let(f'add i64 {needed}, 1')}")
    for word, value in ((_CURSOR, "0"), (_PACE, pace), (_COUNT, count)):
        out.set_word(state, word, value)


def fetch_some(out: Function, state: str, burst: int) -> None:
    cursor = out.word(state, _CURSOR)
    out.set_word(state, _CURSOR, out.let(f"add i64 {cursor}, {out.word(state, _PACE)}"))
    place = out.at(state, "i64", _least(out, out.let(f"lshr i64 {cursor}, {_FRACTION_BITS}"), out.word(state, _COUNT)))
    for number in range(burst):
        line = out.word(place, _LINES + number, "ptr")
        out.call("void", "llvm.prefetch.p0", f"ptr {line}", "i32 0", "i32 2", "i32 1")


def _define_lister(module: Function) -> None:
    """Appends one range's lines, and gives the new count. Inlined for every range, it would be slow to compile."""
    out = Function(beside=module)
    start = out.let("ptrtoint ptr %address to i64")
    lines = out.let(f"udiv i64 {out.let(f'add i64 %size, {_LINE - 1}')}, {_LINE}")
    stop = _least(out, out.let(f"add i64 %count, {lines}"), _MAX_LINES)
    with out.loop("%count", stop, hint=_ROLLED) as line:
        offset = out.let(f"mul i64 {out.let(f'sub i64 {line}, %count')}, {_LINE}")
        out.set_word("%table", line, out.let(f"add i64 {start}, {offset}"))
    out.do(f"ret i64 {stop}")
    header = "internal i64 @list_range(ptr %table, i64 %count, ptr %address, i64 %size) noinline nounwind"
    module.declarations[out.text(header)] = None


def _least(out: Function, a: str, b: str | int) -> str:
    return out.call("i64", "llvm.umin.i64", f"i64 {a}", f"i64 {b}")
