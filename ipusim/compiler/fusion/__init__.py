"""Gathers elementwise steps and reductions into clusters that each become one kernel, and merges exchanges."""

from collections import Counter
from dataclasses import replace

from ipusim.compiler.fusion.clusters import Cluster, lower_cluster
from ipusim.ir.program import (
    Call,
    Declare,
    Emit,
    Exchange,
    Graph,
    Map,
    ReadClock,
    Reduce,
    Step,
    Variable,
    all_steps,
    with_bodies,
)

_LOOK_BACK = 16
_LOOK_AHEAD = 256
_MAX_CLUSTER = 256


class Fusion:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        steps = [step for body in (graph.main, *graph.functions) for step in all_steps(body)]
        self.kept = {variable for variable in graph.variables if variable.pinned} | set(graph.outputs.values())
        self.needed = _needed(steps, self.kept)
        self.reads = Counter(variable for step in steps if self._matters(step) for variable in step.reads())
        self.touched_by: list[set[Variable]] = []
        self.halos = {copy.target for s in steps if isinstance(s, Exchange) for copy in s.copies if copy.halo}

    def run(self) -> Graph:
        functions = []
        for body in self.graph.functions:
            functions.append(self._block(body))
            self.touched_by.append(self._touched(functions[-1]))
        return replace(self.graph, main=self._block(self.graph.main), functions=functions)

    def _matters(self, step: Step) -> bool:
        return not isinstance(step, Map | Reduce) or step.out in self.needed

    def _block(self, body: list[Step]) -> list[Step]:
        declared = {step.out for step in body if isinstance(step, Declare)}
        steps = [with_bodies(s, self._block) for s in body if self._matters(s) and not isinstance(s, Declare)]
        lowered: list[Step] = []
        for item in _cluster(_sink(steps, self.halos)):
            if isinstance(item, Cluster):
                inside = Counter(variable for step in item.steps for variable in step.reads())
                escaping = {v for v in item.written if v in self.kept or self.reads[v] > inside[v]}
                lowered += lower_cluster(item, escaping, self.graph)
            elif isinstance(item, Exchange) and lowered and isinstance(last := lowered[-1], Exchange):
                merged = replace(last, copies=last.copies + item.copies)
                lowered[-1:] = [last, item] if _conflict(last, item) else [merged]
            else:
                declared |= {item.out} if isinstance(item, ReadClock) else set()
                lowered.append(item)
        # A tensor takes no memory until it is first touched.
        result: list[Step] = []
        for step in lowered:
            for variable in sorted(declared & self._touched([step]) if declared else (), key=lambda v: v.id):
                declared.remove(variable)
                result.append(Declare(variable))
            result.append(step)
        return result

    def _touched(self, body: list[Step]) -> set[Variable]:
        touched: set[Variable] = set()
        for step in all_steps(body):
            touched.update(self.touched_by[step.function] if isinstance(step, Call) else step.reads() + step.writes())
        return touched


def _needed(steps: list[Step], kept: set[Variable]) -> set[Variable]:
    """The variables whose values can be observed."""
    pending, sources = list(kept), dict[Variable, list[Variable]]()
    for step in steps:
        (sources.setdefault(step.out, []) if isinstance(step, Map | Reduce) else pending).extend(step.reads())
    needed = set()
    while pending:
        needed.add(variable := pending.pop())
        pending += sources.pop(variable, ())
    return needed


def _is_fence(step: Step | Cluster) -> bool:
    return isinstance(step, Call | ReadClock) or (isinstance(step, Step) and bool(step.bodies()))


def _conflict(first: Step | Cluster, second: Step) -> bool:
    written, overwritten = first.writes(), second.writes()
    return any(v in written for v in second.reads() + overwritten) or any(v in overwritten for v in first.reads())


def _extent(step: Map | Reduce) -> str:
    return (step.out if isinstance(step, Map) else step.source).layout.extent_key


def _sink(steps: list[Step], halos: set[Variable]) -> list[Step]:
    """Move each elementwise step down to the first step that depends on it, if the two can share a loop.

    A read of a halo stays, since later on the checking mode might find the halo stale.
    """
    later: list[Step] = []
    for step in reversed(steps):
        place = len(later)
        if isinstance(step, Map) and halos.isdisjoint(step.reads()):
            for position in range(len(later) - 1, max(len(later) - _LOOK_AHEAD, 0) - 1, -1):
                other = later[position]
                if _is_fence(other) or _conflict(step, other):
                    if isinstance(other, Map | Reduce) and _extent(other) == _extent(step):
                        place = position + 1
                    break
        later.insert(place, step)
    return later[::-1]


def _cluster(steps: list[Step]) -> list[Step | Cluster]:
    items: list[Step | Cluster] = []
    for step in steps:
        if not isinstance(step, Map | Reduce):
            items.append(step)
        elif cluster := _cluster_for(step, items):
            cluster.add(step)
        else:
            items.append(Cluster(step))
    return items


def _cluster_for(step: Map | Reduce, items: list[Step | Cluster]) -> Cluster | None:
    for item in reversed(items[-_LOOK_BACK:]):
        if isinstance(item, Cluster) and item.layout.extent_key == _extent(step) and len(item.steps) < _MAX_CLUSTER:
            return None if item.folded.intersection(step.reads() + step.writes()) else item
        # Moving up past a kernel or an exchange would keep the result in memory for longer.
        if not isinstance(item, Cluster | Emit) or _conflict(item, step):
            return None
    return None
