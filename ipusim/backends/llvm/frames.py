"""The calling convention that Python and native code share.

Every native action is a function `i32 (ptr frame, i64 first, i64 last)`. Its frame is an array of 64-bit words, mostly
addresses. It returns 0 unless it was stopped.

A kernel runs the rows `first` to `last - 1` of its launch. Its frame has the addresses of its status, its tile numbers
and its tally. Then come two addresses for each argument: of its data, and of its (start, length) on each tile. So with
two arguments, the frame is [status, tiles, tally, data 0, parts 0, data 1, parts 1].
"""

# The words of a kernel's frame. Some forms of a kernel count nothing, and find other memory of theirs at TALLY.
STATUS, TILES, TALLY, ARGUMENTS = range(4)
# The words of a kernel's status: two addresses that it is given, and what it writes when a check fails.
CANCEL_FLAG, PRINTER, FAILED_CHECK, FAILED_TILE, FAILED_INDEX, FAILED_BOUND = range(6)
STATUS_WORDS = 6

# Why an action stopped.
CANCELLED = 1
CHECK_FAILED = 2
