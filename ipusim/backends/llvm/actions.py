"""The native actions other than kernels: block copies, the two halves of a mailbox's handshake, and chains."""

from ipusim.backends.llvm.kernels import CANCELLED
from ipusim.backends.llvm.operations import LIBRARY_PREFIX
from ipusim.backends.llvm.text import Function

ITEM_SIZES = (1, 2, 4, 8)
ACTIONS = ("chain", "wait", "post", "differ", *(f"{kind}{size}" for kind in ("copy", "move") for size in ITEM_SIZES))

_SPINS = 1 << 9
_YIELDS = 1 << 13
_NAP_MICROSECONDS = 50


def write_actions() -> str:
    functions = (_chain(), _wait(), _post(), _differ(), *map(_copy, ITEM_SIZES), *map(_move, ITEM_SIZES))
    parts: dict[str, None] = {}
    for name, function in zip(ACTIONS, functions, strict=True):
        function.do("ret i32 0")
        parts |= {
            function.text(f"i32 @{name}(ptr %frame, i64 %first, i64 %last) nounwind"): None
        } | function.declarations
    return "\n".join(parts)


def _chain() -> Function:
    """The frame has a row (function, frame, first, last) for each action, and a last word for the one that stopped."""
    out = Function()
    with out.loop("%first", "%last") as number:
        row = out.at("%frame", "[4 x i64]", number)
        function, frame, first, last = (
            out.word(row, 0, "ptr"),
            out.word(row, 1, "ptr"),
            out.word(row, 2),
            out.word(row, 3),
        )
        outcome = out.let(f"call i32 {function}(ptr {frame}, i64 {first}, i64 {last})")
        with out.leave_unless(out.let(f"icmp eq i32 {outcome}, 0")):
            out.do(f"store i64 {number}, ptr {out.at('%frame', '[4 x i64]', '%last')}")
            out.do(f"ret i32 {outcome}")
    return out


def _wait() -> Function:
    """The frame is (leader, follower, cancel flag), and `first` the lead. Spin, then yield the core, then sleep."""
    out = Function()
    leader, follower, cancel = (out.word("%frame", word, "ptr") for word in range(3))
    goal = out.let(f"add i64 {out.let(f'load atomic i64, ptr {follower} monotonic, align 8')}, %first")
    with out.loop(0, (1 << 63) - 1) as attempt:
        reached = out.let(f"load atomic i64, ptr {leader} acquire, align 8")
        with out.leave_unless(out.let(f"icmp slt i64 {reached}, {goal}")):
            out.do("ret i32 0")
        with out.leave_unless(out.let(f"icmp eq i64 {out.let(f'load volatile i64, ptr {cancel}')}, 0")):
            out.do(f"ret i32 {CANCELLED}")
        out.do(f"br i1 {out.let(f'icmp slt i64 {attempt}, {_SPINS}')}, label %again, label %pause")
        out.label("pause")
        out.do(f"br i1 {out.let(f'icmp slt i64 {attempt}, {_YIELDS}')}, label %yield, label %sleep")
        out.label("yield")
        out.call("i32", LIBRARY_PREFIX + "sched_yield")
        out.do("br label %again")
        out.label("sleep")
        out.call("i32", LIBRARY_PREFIX + "usleep", f"i32 {_NAP_MICROSECONDS}")
        out.go_on_at("again")
    return out


def _post() -> Function:
    """The frame is the counter, which only this side writes."""
    out = Function()
    out.do(f"store atomic i64 {out.let('add i64 ' + out.word('%frame', 0) + ', 1')}, ptr %frame release, align 8")
    return out


def _differ() -> Function:
    """The frame is (data, pairs). A row of pairs is two byte offsets and a length, which memcmp replaces."""
    out = Function()
    data, pairs = (out.word("%frame", word, "ptr") for word in range(2))
    with out.loop("%first", "%last") as number:
        row = out.at(pairs, "[3 x i64]", number)
        sides = [f"ptr {out.at(data, 'i8', out.word(row, side))}" for side in range(2)]
        order = out.call("i32", LIBRARY_PREFIX + "memcmp", *sides, f"i64 {out.word(row, 2)}")
        out.set_word(row, 2, out.let(f"sext i32 {order} to i64"))
    return out


def _copy(size: int) -> Function:
    """The frame is (source, target, blocks). Halos have many single elements, which are not worth a call."""
    out, item = Function(), f"i{8 * size}"
    source, target, blocks = (out.word("%frame", word, "ptr") for word in range(3))
    with out.loop("%first", "%last") as number:
        row = out.at(blocks, "[3 x i64]", number)
        read, written, length = (
            out.at(source, item, out.word(row, 0)),
            out.at(target, item, out.word(row, 1)),
            out.word(row, 2),
        )
        out.do(f"br i1 {out.let(f'icmp eq i64 {length}, 1')}, label %single, label %several")
        out.label("single")
        out.do(f"store {item} {out.let(f'load {item}, ptr {read}, align 1')}, ptr {written}, align 1")
        out.do("br label %next")
        out.label("several")
        total = out.let(f"mul i64 {length}, {size}")
        out.call("void", "llvm.memcpy.p0.p0.i64", f"ptr {written}", f"ptr {read}", f"i64 {total}", "i1 false")
        out.go_on_at("next")
    return out


def _move(size: int) -> Function:
    """The frame is (source, target, pairs), with 32-bit source and target positions for each element."""
    out, item = Function(), f"i{8 * size}"
    source, target, pairs = (out.word("%frame", word, "ptr") for word in range(3))
    with out.loop("%first", "%last") as number:
        ends = (out.let(f"load i32, ptr {out.at(out.at(pairs, '[2 x i32]', number), 'i32', end)}") for end in range(2))
        read, written = (out.let(f"zext i32 {end} to i64") for end in ends)
        value = out.let(f"load {item}, ptr {out.at(source, item, read)}, align 1")
        out.do(f"store {item} {value}, ptr {out.at(target, item, written)}, align 1")
    return out
