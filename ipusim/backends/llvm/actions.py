"""The native actions other than kernels: block copies, the two halves of a mailbox's handshake, and chains.

Each is a function `i32 (ptr frame, i64 first, i64 last)`, as `frames.py` describes. To add one, write its body and
name it in `_WRITERS`.
"""

from collections.abc import Callable
from functools import partial

from ipusim.backends.llvm.frames import CANCELLED
from ipusim.backends.llvm.operations import LIBRARY_PREFIX
from ipusim.backends.llvm.text import Function

ITEM_SIZES = (1, 2, 4, 8)

# A wait spins for its first attempts, then yields the core, and in the end sleeps between attempts.
_SPINS = 1 << 9
_YIELDS = 1 << 13
_NAP_MICROSECONDS = 50
_FOREVER = (1 << 63) - 1


def write_actions() -> str:
    """The LLVM module with all the `ACTIONS`."""
    # A dict, since functions that call the same thing must declare it only once.
    parts: dict[str, None] = {}
    for name, write in _WRITERS.items():
        function = write()
        function.do("ret i32 0")
        definition = function.text(f"i32 @{name}(ptr %frame, i64 %first, i64 %last) nounwind")
        parts[definition] = None
        parts |= function.declarations
    return "\n".join(parts)


def _chain() -> Function:
    """Runs actions until one stops.

    The frame has a row (function, frame, first, last) for each. The word after the rows gets the number of the one
    that stopped.
    """
    out = Function()
    with out.loop("%first", "%last") as number:
        row = out.at("%frame", "[4 x i64]", number)
        function = out.word(row, 0, "ptr")
        frame = out.word(row, 1, "ptr")
        first = out.word(row, 2)
        last = out.word(row, 3)
        outcome = out.let(f"call i32 {function}(ptr {frame}, i64 {first}, i64 {last})")
        finished = out.let(f"icmp eq i32 {outcome}, 0")
        with out.leave_unless(finished):
            after_rows = out.at("%frame", "[4 x i64]", "%last")
            out.do(f"store i64 {number}, ptr {after_rows}")
            out.do(f"ret i32 {outcome}")
    return out


def _wait() -> Function:
    """Waits until one counter is `first` ahead of another. The frame is (leader, follower, cancel flag)."""
    out = Function()
    leader = out.word("%frame", 0, "ptr")
    follower = out.word("%frame", 1, "ptr")
    cancel = out.word("%frame", 2, "ptr")
    # Only this side writes the follower, so one load is enough.
    followed = out.let(f"load atomic i64, ptr {follower} monotonic, align 8")
    goal = out.let(f"add i64 {followed}, %first")
    with out.loop(0, _FOREVER) as attempt:
        reached = out.let(f"load atomic i64, ptr {leader} acquire, align 8")
        behind = out.let(f"icmp slt i64 {reached}, {goal}")
        with out.leave_unless(behind):
            out.do("ret i32 0")
        flag = out.let(f"load volatile i64, ptr {cancel}")
        going_on = out.let(f"icmp eq i64 {flag}, 0")
        with out.leave_unless(going_on):
            out.do(f"ret i32 {CANCELLED}")
        _back_off(out, attempt)
    return out


def _back_off(out: Function, attempt: str) -> None:
    """The pause after a failed attempt, which grows with their number. A function can hold only one."""
    spinning = out.let(f"icmp slt i64 {attempt}, {_SPINS}")
    out.do(f"br i1 {spinning}, label %again, label %pause")

    out.label("pause")
    yielding = out.let(f"icmp slt i64 {attempt}, {_YIELDS}")
    out.do(f"br i1 {yielding}, label %yield, label %sleep")

    out.label("yield")
    out.call("i32", LIBRARY_PREFIX + "sched_yield")
    out.do("br label %again")

    out.label("sleep")
    out.call("i32", LIBRARY_PREFIX + "usleep", f"i32 {_NAP_MICROSECONDS}")
    out.go_on_at("again")


def _post() -> Function:
    """Adds one to a counter that only this side writes. The frame is the counter itself."""
    out = Function()
    count = out.word("%frame", 0)
    raised = out.let(f"add i64 {count}, 1")
    out.do(f"store atomic i64 {raised}, ptr %frame release, align 8")
    return out


def _differ() -> Function:
    """Compares pairs of stretches of one array. The frame is (data, pairs).

    A row of pairs is two offsets and a length, in bytes. The length is replaced by 0 if the stretches are equal, and
    by another number if not.
    """
    out = Function()
    data = out.word("%frame", 0, "ptr")
    pairs = out.word("%frame", 1, "ptr")
    with out.loop("%first", "%last") as number:
        row = out.at(pairs, "[3 x i64]", number)
        left = out.at(data, "i8", out.word(row, 0))
        right = out.at(data, "i8", out.word(row, 1))
        length = out.word(row, 2)
        order = out.call("i32", LIBRARY_PREFIX + "memcmp", f"ptr {left}", f"ptr {right}", f"i64 {length}")
        out.set_word(row, 2, out.let(f"sext i32 {order} to i64"))
    return out


def _copy(size: int) -> Function:
    """Copies runs of elements of `size` bytes. The frame is (source, target, blocks), as in `Backend.copy`."""
    out = Function()
    item = f"i{8 * size}"
    source = out.word("%frame", 0, "ptr")
    target = out.word("%frame", 1, "ptr")
    blocks = out.word("%frame", 2, "ptr")
    with out.loop("%first", "%last") as number:
        row = out.at(blocks, "[3 x i64]", number)
        read = out.at(source, item, out.word(row, 0))
        written = out.at(target, item, out.word(row, 1))
        length = out.word(row, 2)
        # Halos have many single elements, which are not worth a call.
        single = out.let(f"icmp eq i64 {length}, 1")
        out.do(f"br i1 {single}, label %single, label %several")

        out.label("single")
        value = out.let(f"load {item}, ptr {read}, align 1")
        out.do(f"store {item} {value}, ptr {written}, align 1")
        out.do("br label %next")

        out.label("several")
        total = out.let(f"mul i64 {length}, {size}")
        out.call("void", "llvm.memcpy.p0.p0.i64", f"ptr {written}", f"ptr {read}", f"i64 {total}", "i1 false")
        out.go_on_at("next")
    return out


def _move(size: int) -> Function:
    """Copies single elements of `size` bytes. The frame is (source, target, pairs).

    A row of pairs is an element's position in the source and in the target, as 32-bit numbers.
    """
    out = Function()
    item = f"i{8 * size}"
    source = out.word("%frame", 0, "ptr")
    target = out.word("%frame", 1, "ptr")
    pairs = out.word("%frame", 2, "ptr")

    def position(number: str, side: int) -> str:
        row = out.at(pairs, "[2 x i32]", number)
        place = out.at(row, "i32", side)
        narrow = out.let(f"load i32, ptr {place}")
        return out.let(f"zext i32 {narrow} to i64")

    with out.loop("%first", "%last") as number:
        source_position = position(number, 0)
        target_position = position(number, 1)
        read = out.at(source, item, source_position)
        value = out.let(f"load {item}, ptr {read}, align 1")
        written = out.at(target, item, target_position)
        out.do(f"store {item} {value}, ptr {written}, align 1")
    return out


_WRITERS: dict[str, Callable[[], Function]] = {
    "chain": _chain,
    "wait": _wait,
    "post": _post,
    "differ": _differ,
    **{f"copy{size}": partial(_copy, size) for size in ITEM_SIZES},
    **{f"move{size}": partial(_move, size) for size in ITEM_SIZES},
}
ACTIONS = tuple(_WRITERS)
