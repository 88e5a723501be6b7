"""Which elementwise steps and reductions share a loop.

Steps can share one if they have the same *extent*: the same number of elements on each tile.
"""

from itertools import islice

from ipusim.ir.layout import Layout
from ipusim.ir.program import Call, Emit, Map, ReadClock, Reduce, Step, Variable

# These limits keep the time to compile in proportion to a program's length.
_LOOK_BACK = 16
_LOOK_AHEAD = 256
_MAX_CLUSTER = 256


class Cluster:
    """Elementwise steps and reductions over one extent, in order. `folded` has the results of the reductions."""

    def __init__(self, *steps: Map | Reduce) -> None:
        self.layout = _loop_layout(steps[0])
        self.steps: list[Map | Reduce] = []
        self.folded: set[Variable] = set()
        self._read: set[Variable] = set()
        self._written: set[Variable] = set()
        for step in steps:
            self.add(step)

    def add(self, step: Map | Reduce) -> None:
        self.steps.append(step)
        self._read.update(step.reads())
        self._written.add(step.out)
        if isinstance(step, Reduce):
            self.folded.add(step.out)

    def reads(self) -> set[Variable]:
        return self._read

    def writes(self) -> set[Variable]:
        return self._written


def gather_clusters(steps: list[Step], halos: set[Variable]) -> list[Step | Cluster]:
    """The steps, with every Map and Reduce in a cluster."""
    items: list[Step | Cluster] = []
    for step in _sunk(steps, halos):
        if not isinstance(step, Map | Reduce):
            items.append(step)
        elif cluster := _cluster_to_join(step, items):
            cluster.add(step)
        else:
            items.append(Cluster(step))
    return items


def conflict(first: Step | Cluster, second: Step) -> bool:
    """Whether the order of the two matters, because one writes what the other reads or writes."""
    first_writes = first.writes()
    second_writes = second.writes()
    if any(variable in first_writes for variable in second.reads() + second_writes):
        return True
    return any(variable in second_writes for variable in first.reads())


def _sunk(steps: list[Step], halos: set[Variable]) -> list[Step]:
    """The steps, with each Map moved down to the first step that depends on it, if the two can share a loop.

    A read of a halo stays, since later on the checking mode might find the halo stale.
    """
    backwards: list[Step] = []
    for step in reversed(steps):
        passed = 0
        if isinstance(step, Map) and halos.isdisjoint(step.reads()):
            passed = _steps_to_pass(step, backwards)
        backwards.insert(len(backwards) - passed, step)
    return backwards[::-1]


def _steps_to_pass(step: Map, backwards: list[Step]) -> int:
    """How far a Map moves down. The step just after it is the last of `backwards`."""
    for passed, later in enumerate(islice(reversed(backwards), _LOOK_AHEAD)):
        if _is_fence(later) or conflict(step, later):
            shares_loop = isinstance(later, Map | Reduce) and _extent(later) == _extent(step)
            return passed if shares_loop else 0
    return 0


def _cluster_to_join(step: Map | Reduce, earlier: list[Step | Cluster]) -> Cluster | None:
    """The nearest cluster of the step's extent, if the step may move up into it."""
    for item in reversed(earlier[-_LOOK_BACK:]):
        if isinstance(item, Cluster) and item.layout.extent_key == _extent(step) and len(item.steps) < _MAX_CLUSTER:
            # The result of a reduction exists only once its loop has ended.
            needs_finished_loop = item.folded.intersection(step.reads() + step.writes())
            return None if needs_finished_loop else item
        # Moving up past a kernel or an exchange would keep the result in memory for longer.
        if not isinstance(item, Cluster | Emit) or conflict(item, step):
            return None
    return None


def _is_fence(step: Step) -> bool:
    """Whether nothing may move past a step: it hides others, or times what came before it."""
    return isinstance(step, Call | ReadClock) or bool(step.BODIES)


def _loop_layout(step: Map | Reduce) -> Layout:
    """The layout of the elements that a step loops over."""
    return step.out.layout if isinstance(step, Map) else step.source.layout


def _extent(step: Map | Reduce) -> str:
    return _loop_layout(step).extent_key
