"""The reference backend: slow, plain, and with every counter and check in place on every call."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from ipusim.backends.fused_work import fused_work
from ipusim.backends.interface import Action, Backend, Cancelled, Launch, Prepared
from ipusim.backends.interpreter import Interpreter
from ipusim.compiler.costs.counters import add_counters
from ipusim.ir.layout import expand_ranges
from ipusim.ir.program import Copy

_NAP_SECONDS = 1e-4


class ReferenceBackend(Backend):
    """A backend whose actions are Python functions, and whose kernels are interpreted."""

    def interpreter(self, launch: Launch) -> Interpreter:
        """The interpreter of a launch, which the checking mode replaces."""
        return Interpreter(self, launch)

    def launch(self, launch: Launch) -> Prepared:
        work = fused_work(launch, self.workers)
        if work is None:
            return self._counted_launch(launch)
        interpreter = self.interpreter(launch)

        def run() -> None:
            for row in range(len(launch.tiles)):
                interpreter.run(launch.kernel.body, row)

        return Prepared(lambda heat: [run], work)

    def _counted_launch(self, launch: Launch) -> Prepared:
        """A codelet, which counts its own work as it runs."""
        interpreter = self.interpreter(launch)
        counted = add_counters(launch.kernel, self.machine)
        tally = np.zeros((len(launch.tiles), len(counted.work)), np.int64)

        def run() -> None:
            for row in range(len(launch.tiles)):
                interpreter.run(counted.body, row)
                tally[row] = interpreter.tally

        return Prepared(lambda heat: [run], lambda: tally @ counted.work, tally)

    def copy(self, source: np.ndarray, target: np.ndarray, blocks: np.ndarray, origin: Copy) -> Action:
        source_starts, target_starts, lengths = blocks.T
        read = expand_ranges(source_starts, lengths)
        written = expand_ranges(target_starts, lengths)

        def run() -> None:
            target[written] = source[read]

        return run

    def wait(self, leader: np.ndarray, follower: np.ndarray, lead: int) -> Action:
        def run() -> None:
            while leader[0] - follower[0] < lead:
                if self.cancelled[0]:
                    raise Cancelled
                time.sleep(_NAP_SECONDS)

        return run

    def post(self, counter: np.ndarray) -> Action:
        def run() -> None:
            np.add(counter, 1, out=counter)

        return run

    def chain(self, actions: Sequence[Action]) -> Callable[[], None]:
        def run() -> None:
            for action in actions:
                action()

        return run
