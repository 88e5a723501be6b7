"""Chooses who runs the stages of a set-up: threads of this process, or Ray tasks."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from ipusim.host_limits import usable_cores
from ipusim.launch.engine import connect_to_ray
from ipusim.options import RunOptions, asks_for_ray
from ipusim.runtime.stages import Brief, Bulk, Held, StageListener, Threads, Workers


class OnRay(Workers):
    """Ray tasks. Ray is started or joined only when the first stage needs it, and let go at `close`."""

    in_process = False

    def __init__(self, options: RunOptions, listener: StageListener | None) -> None:
        self._options = options
        self._listener = listener
        self._exit = ExitStack()
        self._opened: Workers | None = None
        self._groups_started = False

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._tasks().__reduce__()

    def run(
        self, name: str, work: Callable[[int], tuple[Brief, Bulk]], count: int
    ) -> tuple[list[Brief], list[Held[Bulk]]]:
        return self._tasks().run(name, work, count)

    def hold(self, value: Bulk) -> Held[Bulk]:
        return self._tasks().hold(value)

    def free_memory(self) -> int:
        return self._tasks().free_memory()

    def note_tile_groups(self) -> None:
        self._groups_started = True

    def close(self) -> None:
        self._exit.close()
        self._opened = None

    def _tasks(self) -> Workers:
        if self._opened is None:
            options = self._options
            connection = connect_to_ray(options)
            self._exit.callback(connection.release)
            from ipusim.cluster.stage_tasks import Tasks, free_slots, own_slots

            # A generated matrix has its first stage after the run, and would wait for the CPUs of its own groups.
            if connection.started_here or self._groups_started:
                slots = own_slots(min(options["groups"] or usable_cores(), usable_cores()))
            else:
                slots = free_slots(options["groups"], options["wait"])
            self._opened = Tasks(slots, self._listener)
        return self._opened


def choose_workers(options: RunOptions, is_large: bool, listener: StageListener | None) -> Workers:
    """Ray is used if the options ask for it, or if they leave it open and the data `is_large`."""
    if asks_for_ray(options) or (is_large and options["runtime"] == "auto"):
        return OnRay(options, listener)
    return Threads(listener)
