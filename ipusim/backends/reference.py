"""The reference backend: slow, plain, and with every counter and check in place on every call."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from ipusim.backends.fused import fused_work
from ipusim.backends.interface import Action, Backend, Cancelled, Launch, Prepared
from ipusim.backends.interpreter import Interpreter
from ipusim.compiler.counting import add_counters
from ipusim.ir.layout import expand_ranges
from ipusim.ir.program import Copy


class ReferenceBackend(Backend):
    def interpreter(self, launch: Launch) -> Interpreter:
        return Interpreter(self, launch)

    def launch(self, launch: Launch) -> Prepared:
        interpreter, fused = self.interpreter(launch), fused_work(launch, self.workers)
        counted = None if fused else add_counters(launch.kernel.body)
        tally = np.zeros((len(launch.tiles), len(counted.work) if counted else 0), np.int64)

        def run() -> None:
            for row in range(len(launch.tiles)):
                interpreter.run(counted.body if counted else launch.kernel.body, row)
                tally[row] = interpreter.tally

        if fused:
            return Prepared(lambda hot: [run], fused)
        assert counted
        return Prepared(lambda hot: [run], lambda: tally @ counted.work, tally)

    def copy(self, source: np.ndarray, target: np.ndarray, blocks: np.ndarray, origin: Copy) -> Action:
        read, written = expand_ranges(blocks[:, 0], blocks[:, 2]), expand_ranges(blocks[:, 1], blocks[:, 2])
        return lambda: target.__setitem__(written, source[read])

    def wait(self, leader: np.ndarray, follower: np.ndarray, lead: int) -> Action:
        def run() -> None:
            while leader[0] - follower[0] < lead:
                if self.cancelled[0]:
                    raise Cancelled
                time.sleep(1e-4)

        return run

    def post(self, counter: np.ndarray) -> Action:
        return lambda: np.add(counter, 1, out=counter)

    def chain(self, actions: Sequence[Action]) -> Callable[[], None]:
        def run() -> None:
            for action in actions:
                action()

        return run
