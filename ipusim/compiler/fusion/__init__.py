"""The pass that turns elementwise steps and reductions into as few kernels as it can.

It also drops results that nothing observes, merges neighbouring exchanges, and declares each tensor as late as it can.
"""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from ipusim.compiler.fusion.clusters import Cluster, conflict, gather_clusters
from ipusim.compiler.fusion.reduction_trees import lower_cluster
from ipusim.ir.program import (
    Call,
    Copy,
    Declare,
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

__all__ = ["fuse"]


def fuse(graph: Graph) -> Graph:
    """A graph with no Map or Reduce left in it."""
    # Reductions add variables, which the traced program must not get.
    own_graph = replace(graph, variables=list(graph.variables))
    return _Fusion(own_graph).run()


class _Fusion:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        steps = list(graph.every_step())
        self._kept = {variable for variable in graph.variables if variable.pinned} | set(graph.outputs.values())
        self._observed = _observed_variables(steps, self._kept)
        self._read_counts = Counter(variable for step in steps if self._matters(step) for variable in step.reads())
        copies = (copy for step in steps if isinstance(step, Exchange) for copy in step.copies)
        self._halos = {copy.target for copy in copies if copy.halo}
        self._touched_by_function: list[set[Variable]] = []

    def run(self) -> Graph:
        # A function comes after those that it calls, so what they touch is known by then.
        functions = []
        for body in self._graph.functions:
            fused = self._fused(body)
            functions.append(fused)
            self._touched_by_function.append(self._touched(fused))
        return replace(self._graph, main=self._fused(self._graph.main), functions=functions)

    def _matters(self, step: Step) -> bool:
        return not isinstance(step, Map | Reduce) or step.out in self._observed

    def _fused(self, body: list[Step]) -> list[Step]:
        # Declarations would stand between steps that can be fused, so they are taken out and put back at the end.
        declared = {step.out for step in body if isinstance(step, Declare | ReadClock)}
        wanted = [step for step in body if self._matters(step) and not isinstance(step, Declare)]
        steps = [with_bodies(step, self._fused) for step in wanted]
        lowered: list[Step] = []
        for item in gather_clusters(steps, self._halos):
            if isinstance(item, Cluster):
                lowered += lower_cluster(item, self._escaping(item), self._graph)
            else:
                _append_or_merge(lowered, item)
        return self._with_declarations(lowered, declared)

    def _escaping(self, cluster: Cluster) -> set[Variable]:
        """The cluster's results that something outside it needs."""
        read_inside = Counter(variable for step in cluster.steps for variable in step.reads())
        return {
            variable
            for variable in cluster.writes()
            if variable in self._kept or self._read_counts[variable] > read_inside[variable]
        }

    def _with_declarations(self, steps: list[Step], variables: set[Variable]) -> list[Step]:
        """The steps, with each variable declared just before its first use, so that it takes no memory until then."""
        undeclared = set(variables)
        result: list[Step] = []
        for step in steps:
            if undeclared:
                first_used = undeclared & self._touched([step])
                undeclared -= first_used
                result += map(Declare, sorted(first_used, key=lambda variable: variable.id))
            result.append(step)
        return result

    def _touched(self, body: list[Step]) -> set[Variable]:
        touched: set[Variable] = set()
        for step in all_steps(body):
            if isinstance(step, Call):
                touched |= self._touched_by_function[step.function]
            else:
                touched.update(step.reads(), step.writes())
        return touched


def _observed_variables(steps: list[Step], kept: set[Variable]) -> set[Variable]:
    """Those that are kept or that a step other than a Map or Reduce reads, and all that they are computed from."""
    pending = list(kept)
    computed_from: dict[Variable, list[Variable]] = defaultdict(list)
    for step in steps:
        if isinstance(step, Map | Reduce):
            computed_from[step.out] += step.reads()
        else:
            pending += step.reads()
    observed = set()
    while pending:
        variable = pending.pop()
        observed.add(variable)
        pending += computed_from.pop(variable, ())
    return observed


def _append_or_merge(steps: list[Step], step: Step) -> None:
    """Append a step. An exchange joins an independent one just before it, which saves a sync."""
    last = steps[-1] if steps else None
    if isinstance(step, Exchange) and isinstance(last, Exchange) and _are_independent(last, step):
        steps[-1] = replace(last, copies=last.copies + step.copies)
    else:
        steps.append(step)


def _are_independent(first: Exchange, second: Exchange) -> bool:
    """Whether neither reads a variable that the other writes, and no element is written by both."""
    if not conflict(first, second):
        return True
    if set(first.reads()) & set(second.writes()) or set(second.reads()) & set(first.writes()):
        return False
    return not any(
        _overlap(one, other) for one in first.copies for other in second.copies if one.target == other.target
    )


def _overlap(one: Copy, other: Copy) -> bool:
    """Whether two copies to one variable write a common element."""
    starts = np.sort(one.blocks.target)
    ends = np.sort(one.blocks.target + one.blocks.length)
    # A block meets those that start before its end, less those that have ended by its start.
    started = np.searchsorted(starts, other.blocks.target + other.blocks.length)
    ended = np.searchsorted(ends, other.blocks.target, side="right")
    return bool(np.any(started > ended))
