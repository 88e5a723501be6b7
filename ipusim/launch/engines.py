"""Chooses where a program runs, and starts its controller there."""

import sys
from dataclasses import dataclass
from typing import Any, Protocol

from ipusim.backends import BACKENDS
from ipusim.cluster.startup import Connection, connect
from ipusim.compiler.executable import Executable
from ipusim.errors import InputError, RunError
from ipusim.host_limits import usable_cores, usable_memory
from ipusim.runtime.controller import Controller
from ipusim.runtime.crew import InlineCrew
from ipusim.runtime.store import Shelf

MAX_GROUPS = 4096
# Below this, a run tends to be over before Ray has started.
_RAY_BYTES = 1 << 28


class Engine(Protocol):
    shelf: Any
    groups: int

    def call(self, method: str, *args: Any) -> Any:
        """Call a method of the controller."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Where:
    """The options that say where and how a program runs. None of them changes a value or a cycle count."""

    runtime: str
    groups: int | None
    address: str | None
    backend: str
    window: int | None
    checks: bool
    dashboard: bool

    def __post_init__(self) -> None:
        if self.runtime not in ("auto", "inline", "ray"):
            raise InputError(f"There is no runtime '{self.runtime}'. Use auto, inline or ray.")
        if self.backend not in BACKENDS:
            raise InputError(f"There is no backend '{self.backend}'. Use {' or '.join(BACKENDS)}.")
        if self.groups is not None and not 1 <= self.groups <= MAX_GROUPS:
            raise InputError(f"The number of groups must be between 1 and {MAX_GROUPS}, not {self.groups}.")
        if self.window is not None and self.window < 1:
            raise InputError(f"A window has at least 1 superstep, not {self.window}.")
        if self.runtime == "inline" and ((self.groups or 1) > 1 or self.address or self.dashboard):
            raise InputError("The inline runtime has one group, no address and no dashboard. Use the ray runtime.")
        if self.checks and self._asks_for_ray:
            raise InputError("The checking mode runs in process. Leave out groups, address, dashboard and runtime.")

    @property
    def _asks_for_ray(self) -> bool:
        return self.runtime == "ray" or (self.runtime == "auto" and bool(self.groups or self.address or self.dashboard))

    def uses_ray(self, executable: Executable) -> bool:
        large = executable.data_bytes > _RAY_BYTES and usable_cores() > 1 and not self.checks
        return self._asks_for_ray or (self.runtime == "auto" and large)

    def connect(self) -> Connection:
        try:
            connection = connect(self.address, cpus=self.groups or 1, dashboard=self.dashboard)
        except ImportError as error:
            raise RunError(
                f"Ray cannot be loaded ({error}). Reinstall ray[default], or use the inline runtime."
            ) from None
        if self.dashboard and connection.dashboard_url:
            print(f"Ray dashboard: {connection.dashboard_url}\n{connection.login_hint}", file=sys.stderr)
        elif self.dashboard:
            print("The Ray that this process already uses has no dashboard.", file=sys.stderr)
        return connection

    def start(self, executable: Executable, connection: Connection | None, recovering: bool) -> Engine:
        """When `recovering` from a loss, fewer groups than were asked for will do."""
        if connection is None:
            return _InlineEngine(executable, self)
        from ipusim.cluster.engine import RayEngine
        from ipusim.cluster.placement import place, place_locally

        if connection.started_here:
            placement = place_locally(executable, self.groups or usable_cores())
        else:
            placement = place(executable, self.groups, recovering)
        return RayEngine(placement, executable, self.backend, self.window)


class _InlineEngine:
    def __init__(self, executable: Executable, where: Where) -> None:
        self.shelf, self.groups = Shelf(), 1
        try:
            # The arena is given its pages only when they are touched, so asking for too many would not fail here.
            if executable.data_bytes > usable_memory():
                raise MemoryError
            self._crew = InlineCrew(executable, where.backend, where.checks)
        except MemoryError:
            raise RunError(
                f"The tiles' data needs {executable.data_bytes / 2**30:.1f} GiB, more than this host has. "
                "Run it on a cluster, or use a smaller problem."
            ) from None
        self._controller = Controller(executable, self._crew, where.window)

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._controller, method)(*args)

    def close(self) -> None:
        self._crew.close()
