"""The steps that a cluster becomes: its kernel, and the tree of exchanges and kernels that finishes its reductions.

Each tile folds its own elements, and runs of up to FAN_IN tiles of an IPU send their parts to their first. When each
IPU has one part, runs of IPUs do the same. Once at most FAN_IN parts are left, every tile gets them all. On four IPUs
of 1,472 tiles, 5,888 parts become 92, then 4, and then the total.
"""

import os
from dataclasses import replace

import numpy as np

from ipusim.compiler.fusion.clusters import Cluster
from ipusim.compiler.fusion.kernels import kernel_steps
from ipusim.ir.layout import Blocks, Layout, offsets_of
from ipusim.ir.program import Copy, Declare, Exchange, Graph, Map, Reduce, Step, Variable

FAN_IN = 64


def lower_cluster(cluster: Cluster, escaping: set[Variable], graph: Graph) -> list[Step]:
    """The cluster's steps. Only the `escaping` results are stored, and the graph gets variables for partial results."""
    steps = _from_this_level_up(cluster, escaping, graph, kernel_name=None)
    last = cluster.steps[-1]
    common_stage = tuple(os.path.commonprefix([step.stage for step in cluster.steps]))
    for step in steps:
        step.stage = common_stage or last.stage
        step.where = last.where
    return steps


def _from_this_level_up(cluster: Cluster, escaping: set[Variable], graph: Graph, kernel_name: str | None) -> list[Step]:
    totals = [step for step in cluster.steps if isinstance(step, Reduce) and not step.per_tile]
    if cluster.layout.replicated or not totals:
        return kernel_steps(cluster, escaping, kernel_name)

    tiles = cluster.layout.tiles
    one_on_each = Layout(tiles, np.arange(len(tiles) + 1))
    meeting = _meeting_places(tiles, graph.machine.tiles_per_ipu)
    parts = {total: _new_partial(graph, total, one_on_each) for total in totals}
    gathered = {total: _new_partial(graph, total, meeting) for total in totals}

    def within_tile(step: Map | Reduce) -> Map | Reduce:
        if isinstance(step, Reduce) and step in parts:
            return replace(step, out=parts[step], per_tile=True)
        return step

    this_level = Cluster(*map(within_tile, cluster.steps))
    next_level = Cluster(*(replace(total, source=gathered[total]) for total in totals))
    # Both layouts have the parts in the order of their tiles, so one run from position 0 covers them all.
    start = np.zeros(1, np.int64)
    blocks = Blocks.plan(one_on_each, meeting, start, start, len(tiles))
    return [
        *kernel_steps(this_level, escaping, kernel_name),
        *map(Declare, gathered.values()),
        Exchange(tuple(Copy(parts[total], gathered[total], blocks) for total in totals)),
        *_from_this_level_up(next_level, set(), graph, "combine"),
    ]


def _new_partial(graph: Graph, total: Reduce, layout: Layout) -> Variable:
    number = len(graph.variables)
    variable = Variable(number, f"partial {total.op}", total.out.dtype, layout, (layout.size,), total.where)
    graph.variables.append(variable)
    return variable


def _meeting_places(tiles: np.ndarray, tiles_per_ipu: int) -> Layout:
    """Where the parts of these tiles go, one part from each.

    With a FAN_IN of 2 and IPUs of 3 tiles, tiles 0 1 2 3 4 have ranks 0 1 2 0 1, and send to tiles 0 0 2 3 3.
    """
    if len(tiles) <= FAN_IN:
        return Layout.everywhere(len(tiles))
    ipus = tiles // tiles_per_ipu
    ranks = np.arange(len(tiles))
    some_share_an_ipu = np.any(ipus[1:] == ipus[:-1])
    if some_share_an_ipu:
        first_of_own_ipu = np.searchsorted(ipus, ipus)
        ranks -= first_of_own_ipu
    roots = np.flatnonzero(ranks % FAN_IN == 0)
    parts_at_root = np.diff(roots, append=len(tiles))
    return Layout(tiles[roots], offsets_of(parts_at_root))
