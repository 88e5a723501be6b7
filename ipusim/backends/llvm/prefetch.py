"""Fetches the next tile's data into the host's cache while the current tile computes.

A sparse kernel reads a few kilobytes each from many arrays, too little for the hardware to see a pattern. So the lines
of the next tile are listed, and every pass of an outer loop asks for a few, at the pace that suited the previous tile.
If that made 100 passes and 250 lines are listed, each pass moves the cursor on by about 2.5 lines, and asks for `burst`
lines from there.
"""

from collections.abc import Sequence

from ipusim.backends.llvm.text import ONE_AT_A_TIME, ROLLED, Function

LINE_BYTES = 64
_MAX_LINES = 1 << 13
_FRACTION_BITS = 12
# The words of the state. The cursor and the pace are fixed-point numbers of lines. The list starts at _LINES.
_CURSOR, _PACE, _COUNT, _LINES = range(4)


def make_state(out: Function, burst: int) -> str:
    """The address of a prefetcher's state, with an empty list."""
    state = out.array(_LINES + _MAX_LINES + burst, "i64")
    _restart(out, state, pace=burst << _FRACTION_BITS, count=0)
    return state


def list_lines(out: Function, state: str, ranges: Sequence[tuple[str, str]], burst: int) -> None:
    """Start on the given (address, bytes) ranges."""
    # LLVM drops this load. It stays because the text of a kernel is its key in users' caches.
    out.word(state, _COUNT)
    cursor = out.word(state, _CURSOR)
    old_pace = out.word(state, _PACE)
    passes = out.let(f"udiv i64 {cursor}, {old_pace}")
    no_passes = out.let(f"icmp eq i64 {passes}, 0")

    table = out.at(state, "i64", _LINES)
    _define_lister(out)
    count = "0"
    for address, size in ranges:
        count = out.let(f"call i64 @list_range(ptr {table}, i64 {count}, ptr {address}, i64 {size})")
    # A burst may run past the list. There it finds the state's own address, which is in the cache anyway.
    for extra in range(burst):
        shifted_table = out.at(state, "i64", _LINES + extra)
        past_end = out.at(shifted_table, "i64", count)
        out.do(f"store ptr {state}, ptr {past_end}")

    # Neither the divisor nor the pace, which is the next divisor, may be zero.
    distance = out.let(f"shl i64 {count}, {_FRACTION_BITS}")
    divisor = out.let(f"or i64 {passes}, 1")
    per_pass = out.let(f"udiv i64 {distance}, {divisor}")
    new_pace = out.let(f"add i64 {per_pass}, 1")
    pace = out.let(f"select i1 {no_passes}, i64 {old_pace}, i64 {new_pace}")
    _restart(out, state, pace, count)


def fetch_some(out: Function, state: str, burst: int) -> None:
    """Ask for `burst` lines at the cursor, and move it on."""
    cursor = out.word(state, _CURSOR)
    pace = out.word(state, _PACE)
    out.set_word(state, _CURSOR, out.let(f"add i64 {cursor}, {pace}"))
    whole_lines = out.let(f"lshr i64 {cursor}, {_FRACTION_BITS}")
    first = _least(out, whole_lines, out.word(state, _COUNT))
    place = out.at(state, "i64", first)
    for number in range(burst):
        line = out.word(place, _LINES + number, "ptr")
        # For reading, into the second-level cache, as data.
        out.call("void", "llvm.prefetch.p0", f"ptr {line}", "i32 0", "i32 2", "i32 1")


def _restart(out: Function, state: str, pace: str | int, count: str | int) -> None:
    out.set_word(state, _CURSOR, 0)
    out.set_word(state, _PACE, pace)
    out.set_word(state, _COUNT, count)


def _define_lister(module: Function) -> None:
    """Define `list_range`, which appends one range's lines and gives the new count.

    Inlined for every range, it would be slow to compile.
    """
    out = Function(beside=module)
    start = out.let("ptrtoint ptr %address to i64")
    rounded_up = out.let(f"add i64 %size, {LINE_BYTES - 1}")
    lines = out.let(f"udiv i64 {rounded_up}, {LINE_BYTES}")
    wanted = out.let(f"add i64 %count, {lines}")
    stop = _least(out, wanted, _MAX_LINES)
    with out.loop("%count", stop, hints=(ROLLED, ONE_AT_A_TIME)) as line:
        number = out.let(f"sub i64 {line}, %count")
        offset = out.let(f"mul i64 {number}, {LINE_BYTES}")
        out.set_word("%table", line, out.let(f"add i64 {start}, {offset}"))
    out.do(f"ret i64 {stop}")
    header = "internal i64 @list_range(ptr %table, i64 %count, ptr %address, i64 %size) noinline nounwind"
    module.declare(out.text(header))


def _least(out: Function, a: str, b: str | int) -> str:
    return out.call("i64", "llvm.umin.i64", f"i64 {a}", f"i64 {b}")
