"""An executable, cut down to what the groups of one node, or one group, need of it.

What grows with the number of tiles is the layouts, the lists of tiles that run a kernel, and the exchange plans. The
rest is the same for all groups. So that is packed once, as an outline with a gap for each of those parts, and only the
parts are cut. Outlines pass between the processes of one run, and are never stored.
"""

import io
import pickle
from dataclasses import dataclass, replace

import numpy as np

from ipusim.compiler.executable import Executable, MemoryUse, Superstep
from ipusim.compiler.traffic import Traffic
from ipusim.ir.layout import Blocks, Layout
from ipusim.runtime.exchange.plans import Plans, plan_exchanges, plans_within
from ipusim.runtime.group import Assignment
from ipusim.runtime.topology import Topology

_PAST_ALL_TILES = np.iinfo(np.int64).max
# Stands for what only the controller uses: the blocks that the plans were made from, and the figures for prices.
_LEFT_OUT = -1

Part = Layout | np.ndarray


@dataclass(frozen=True)
class Share:
    """All that these `groups` need of an executable."""

    topology: Topology
    groups: range
    outline: bytes
    parts: list[Part]
    plans: Plans

    @staticmethod
    def whole(executable: Executable, topology: Topology) -> "Share":
        outliner = _Outliner(executable)
        return Share(topology, topology.groups, outliner.outline, outliner.parts, plan_exchanges(executable, topology))

    def within(self, groups: range) -> "Share":
        """The share of some of its groups, which are on one node."""
        tiles = self.topology.tiles(groups)
        parts = [_cut(part, tiles) for part in self.parts]
        return replace(self, groups=groups, parts=parts, plans=plans_within(self.plans, self.topology, groups))

    def executable(self) -> Executable:
        """The executable, in which positions and sizes are those of the whole, but other groups' tiles are unknown."""
        executable: Executable = _Filler(self.outline, self.parts).load()
        return executable

    def assignment(self) -> Assignment:
        (group,) = self.groups
        return Assignment(group, self.topology.tiles(self.groups), self.executable(), self.plans)


def _cut(part: Part, tiles: range) -> Part:
    if isinstance(part, np.ndarray):
        first, end = np.searchsorted(part, (tiles.start, tiles.stop))
        return part[first:end]
    if part.replicated:
        return part
    first, end = np.searchsorted(part.tiles, (tiles.start, tiles.stop))
    # One last tile stands for all the later ones, so that the layout keeps its size.
    return Layout(
        np.append(part.tiles[first:end], _PAST_ALL_TILES), np.append(part.offsets[first : end + 1], part.size)
    )


class _Outliner(pickle.Pickler):
    """The maker of an executable's `outline`, and of the list of `parts` that belong in its gaps."""

    def __init__(self, executable: Executable) -> None:
        file = io.BytesIO()
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        computes = [compute for step in executable.steps if isinstance(step, Superstep) for compute in step.computes]
        self._tile_lists = {id(compute.tiles): compute.tiles for compute in computes if compute.tiles is not None}
        self._numbers: dict[str | bytes, int] = {}
        self.parts: list[Part] = []
        self.dump(executable)
        self.outline = file.getvalue()

    def persistent_id(self, value: object) -> int | None:
        if isinstance(value, Blocks | Traffic | MemoryUse):
            return _LEFT_OUT
        if isinstance(value, Layout):
            # A group needs to know how many elements each tile has, but not which.
            return self._number(value.extent_key, value if value.order is None else replace(value, order=None))
        if id(value) in self._tile_lists:
            tiles = self._tile_lists[id(value)]
            return self._number(tiles.tobytes(), tiles)
        return None

    def _number(self, key: str | bytes, part: Part) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self.parts)
            self.parts.append(part)
        return self._numbers[key]


class _Filler(pickle.Unpickler):
    def __init__(self, outline: bytes, parts: list[Part]) -> None:
        super().__init__(io.BytesIO(outline))
        self._parts = parts

    def persistent_load(self, number: int) -> Part | None:
        return None if number == _LEFT_OUT else self._parts[number]
