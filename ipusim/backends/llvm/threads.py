"""Shares long native calls among threads, so that one tile group can use all cores of its host."""

import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from ipusim.backends.llvm.calls import NativeCall, chain

# Waking a thread takes about as long as a call needs for this much data.
_BYTES_PER_THREAD = 1 << 20


class ThreadedChains:
    """The maker of chains in which each long call is cut into parts that run at once. No value depends on the cuts."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._pools: dict[int, ThreadPoolExecutor] = {}

    def chain(self, calls: Sequence[NativeCall]) -> Callable[[], None]:
        steps: list[Callable[[], None]] = []
        for is_long, run in itertools.groupby(calls, lambda call: self._parts(call) > 1):
            alike = list(run)
            steps += map(self._at_once, alike) if is_long else [chain(alike)]
        if len(steps) == 1:
            return steps[0]

        def in_turn() -> None:
            for step in steps:
                step()

        return in_turn

    def _pool(self) -> ThreadPoolExecutor:
        """A forked process needs its own, since it has none of its parent's threads."""
        process = os.getpid()
        if process not in self._pools:
            self._pools[process] = ThreadPoolExecutor(self._threads - 1, "ipusim kernel")
        return self._pools[process]

    def _parts(self, call: NativeCall) -> int:
        return min(self._threads, call.divisible_bytes // _BYTES_PER_THREAD, (call.last - call.first) // call.stride)

    def _at_once(self, call: NativeCall) -> Callable[[], None]:
        own, *others = (chain([part]) for part in call.divided(self._parts(call)))

        def run() -> None:
            futures = [self._pool().submit(other) for other in others]
            try:
                own()
            finally:
                wait(futures)
            for future in futures:
                future.result()

        return run
