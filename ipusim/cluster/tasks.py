"""Independent pieces of work as Ray tasks, one CPU each."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ipusim.cluster.startup import connect
from ipusim.errors import RunError

_WAIT_SECONDS = 10


def each_in_parallel(
    function: Callable[[Any, Any], Any],
    shared: Any,
    items: Sequence[Any],
    names: Sequence[str],
    address: str | None = None,
    at_once: int | None = None,
) -> Iterator[tuple[int, Any]]:
    """Yields each item's number with `function(shared, item)`, as they finish; or with a `RunError` if it was lost."""
    connection = connect(address)
    import ray

    running: dict[Any, int] = {}
    try:
        _wait_for_a_cpu()
        task, common = ray.remote(num_cpus=1, max_retries=0)(function), ray.put(shared)
        waiting = iter(range(len(items)))
        while True:
            for number in itertools.islice(waiting, (at_once or len(items)) - len(running)):
                running[task.options(name=names[number]).remote(common, items[number])] = number
            if not running:
                return
            (done,), _ = ray.wait(list(running))
            number = running.pop(done)
            try:
                result = ray.get(done)
            except ray.exceptions.RayTaskError:
                raise
            except ray.exceptions.RayError as error:
                result = RunError(
                    f"Its process was lost ({type(error).__name__}). If memory ran out, run fewer at once."
                )
            yield number, result
    finally:
        for reference in running:
            ray.cancel(reference, force=True)
        connection.release()


def _wait_for_a_cpu() -> None:
    """Ray would queue the tasks for ever."""
    import ray

    deadline = time.monotonic() + _WAIT_SECONDS
    while ray.available_resources().get("CPU", 0) < 1:
        if time.monotonic() > deadline:
            total = ray.cluster_resources().get("CPU", 0)
            raise RunError(f"None of the cluster's {total:g} CPUs is free. Add nodes, or try again later.")
        time.sleep(0.2)
