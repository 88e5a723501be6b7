"""Members that are Ray actors. Import this only after `startup.connect`."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Generic

import ray
from ray.actor import ActorHandle

from ipusim.cluster.failures import diagnose
from ipusim.runtime import controller
from ipusim.runtime.members import Answer, Held

# A window occupies an actor's main thread, so signals and pings arrive on others. A signal may itself wait for the
# answers of other actors, so there are several.
_SIDE_THREADS = {"side": 4}


class _Holder(Generic[Held]):
    """The actor's end of a `RayMember`."""

    _held: Held

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        # The dashboard shows this, and Ray also asks for it when `__init__` has failed.
        return getattr(self, "_name", type(self).__name__)

    def become(self, make: Callable[[], Held]) -> None:
        self._held = make()

    def call(self, errand: Callable[[Held], Answer]) -> Answer:
        return errand(self._held)

    @ray.method(concurrency_group="side", enable_task_events=False)
    def signal(self, errand: Callable[[Held], Answer]) -> Answer:
        return errand(self._held)

    @ray.method(concurrency_group="side", enable_task_events=False)
    def ping(self) -> None:
        pass


@ray.remote(concurrency_groups=_SIDE_THREADS)  # type: ignore[call-overload]
class TileGroup(_Holder[object]):
    """The holder of a tile group. On each node, the first holds the leader too."""


@ray.remote(concurrency_groups=_SIDE_THREADS, num_cpus=0)  # type: ignore[call-overload]
class Controller(_Holder[controller.Controller]):
    """The holder of the controller."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        # The dashboard shows an actor's standard error as its log.
        controller.log.addHandler(logging.StreamHandler())
        controller.log.setLevel(logging.DEBUG)
        controller.log.propagate = False


class RayMember(Generic[Held]):
    """A `Member` that is this actor. It can be sent to other actors."""

    def __init__(self, actor: ActorHandle, label: str) -> None:
        self._actor = actor
        self.label = label

    def become(self, make: Callable[[], object]) -> Future[None]:
        return self._future(self._actor.become.options(name="set up").remote(make))

    def start(self, name: str, errand: Callable[[Held], Answer]) -> Future[Answer]:
        return self._future(self._actor.call.options(name=name).remote(errand))

    ask = start

    def signal(self, errand: Callable[[Held], Answer]) -> Future[Answer]:
        return self._future(self._actor.signal.remote(errand))

    def ping(self) -> Future[None]:
        return self._future(self._actor.ping.remote())

    def _future(self, task: "ray.ObjectRef[Answer]") -> Future[Answer]:
        outcome: Future[Answer] = Future()
        task.future().add_done_callback(partial(self._settle, task, outcome))
        return outcome

    def _settle(self, task: "ray.ObjectRef[Answer]", outcome: Future[Answer], call: Future[Answer]) -> None:
        """`task` is passed only to keep it alive: Ray drops the result of a task to which nothing refers."""
        error = call.exception()
        if error is None:
            outcome.set_result(call.result())
        else:
            outcome.set_exception(diagnose(error, self.label))
