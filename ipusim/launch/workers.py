"""Chooses who runs the stages of a set-up: threads of this process, or Ray tasks."""

from contextlib import ExitStack

from ipusim.host_limits import usable_cores
from ipusim.launch.engine import connect_to_ray
from ipusim.options import RunOptions, asks_for_ray
from ipusim.runtime.stages import StageListener, Threads, Workers


def open_workers(options: RunOptions, needs_ray: bool, listener: StageListener | None, exit: ExitStack) -> Workers:
    """Ray is used if the options ask for it, or if they leave it open and the data `needs_ray`.

    What the workers hold lasts until `exit` is closed.
    """
    if not (asks_for_ray(options) or (needs_ray and options["runtime"] == "auto")):
        return Threads(listener)
    connection = connect_to_ray(options)
    exit.callback(connection.release)
    from ipusim.cluster.stage_tasks import Tasks, free_slots, own_slots

    if connection.started_here:
        return Tasks(own_slots(min(options["groups"] or usable_cores(), usable_cores())), listener)
    return Tasks(free_slots(options["groups"], options["wait"]), listener)
