"""The controller's handle on its tile groups, and the one that keeps a single group in this process."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from ipusim.compiler.executable import Executable
from ipusim.runtime.group import TileGroup
from ipusim.runtime.routes import Topology
from ipusim.runtime.store import Shelf


class Crew(Protocol):
    topology: Topology
    shelf: Shelf

    def prepare(self) -> None:
        """Make all groups ready to run."""

    def call(self, method: str, args: Sequence[tuple[Any, ...]], name: str) -> list[Any]:
        """Call a `TileGroup` method on every group at once, as a task called `name`.

        If one reports an error, the others are cancelled.
        """

    def read(self, group: int, variable: int, start: int, stop: int) -> Any:
        """A handle, for the shelf, to part of a group's data."""


class InlineCrew:
    def __init__(self, executable: Executable, backend: str, checks: bool) -> None:
        self.topology, self.shelf = Topology.even(executable.tiles, (0,)), Shelf()
        self.group = TileGroup(executable, self.topology, 0, backend, checks, self.shelf)
        self._thread = ThreadPoolExecutor(1, "ipusim tiles")

    def prepare(self) -> None:
        self.group.prepare()

    def call(self, method: str, args: Sequence[tuple[Any, ...]], name: str) -> list[Any]:
        if not method.startswith("run"):
            return [getattr(self.group, method)(*args[0])]
        # Python handles Ctrl-C only in a main thread that is not inside native code.
        try:
            return [self._thread.submit(getattr(self.group, method), *args[0]).result()]
        except BaseException:
            self.group.cancel()
            raise

    def read(self, group: int, variable: int, start: int, stop: int) -> Any:
        return self.group.read(variable, start, stop)

    def close(self) -> None:
        self.group.cancel()
        self._thread.shutdown()
