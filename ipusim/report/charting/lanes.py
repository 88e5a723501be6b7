"""Charts of nested stages: the flame graph of a whole run, and the timeline of its supersteps."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ipusim.report.charting.chart import Chart, Legend, text_inches
from ipusim.report.charting.scales import Scale, fill_style
from ipusim.report.views import Span
from ipusim.report.wording import printable
from ipusim.runtime.records.tables import PHASES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LANE_INCHES = 0.27
_LABEL_ROOM = 0.9
_STAGE_COLOURS = ("#c5d6f5", "#f3d2c6", "#c9ead0", "#e3d0f0", "#f1ebbd", "#c4e9ec")
# A timeline opens on two iterations if they have at most this many spans, and else on this many.
_SPANS_SHOWN = 60


class Block(NamedTuple):
    """A stretch of one lane, in cycles."""

    name: str
    lane: int
    start: int
    cycles: int


@dataclass(frozen=True, kw_only=True, eq=False)
class FlameGraph(Chart):
    """Each stage under the one that it is in, as wide as its time. `own_cycles` leaves out the stages inside it."""

    blocks: Sequence[Block]
    own_cycles: Sequence[int]
    clock: float

    width = 7.0

    @property
    def height(self) -> float:
        return 0.7 + _LANE_INCHES * self._lanes

    def for_page(self) -> dict[str, Any]:
        return {"kind": "flame", "blocks": self.blocks, "own": self.own_cycles, "clock": self.clock}

    def draw(self, axes: "Axes", width: float) -> Legend:
        total = self.blocks[0].cycles
        labelled = [block._replace(name=f"{block.name} {block.cycles / total:.1%}") for block in self.blocks]
        _draw_blocks(axes, labelled, total / 100, (width - _LABEL_ROOM) / total)
        axes.set(xlim=(0, 100), ylim=(self._lanes - 0.5, -0.5), yticks=range(self._lanes), ylabel="Depth")
        Scale("Share of the modelled time", "share").apply(axes.xaxis, "%", width)
        return {}

    @property
    def _lanes(self) -> int:
        return max(block.lane for block in self.blocks) + 1


@dataclass(frozen=True, kw_only=True, eq=False)
class Timeline(Chart):
    """Supersteps in order, under their stages. `iterations` has the cycle at which each ends, and its number.

    The picture shows the `window`. The page starts from there, and can show any part.
    """

    spans: Sequence[Span] = field(repr=False)
    iterations: Sequence[tuple[int, int]] = field(repr=False)
    clock: float

    width = 7.0

    @property
    def height(self) -> float:
        return 0.9 + _LANE_INCHES * (self._depth + 2)

    @property
    def starts(self) -> np.ndarray:
        """The cycle at which each span starts, and last the end of them all."""
        return np.cumsum([0, *(sum(span.cycles) for span in self.spans)])

    @property
    def window(self) -> tuple[int, int]:
        """The first span to show and the one after the last: a stretch from the middle, short enough to read."""
        count = len(self.spans)
        if count <= _SPANS_SHOWN:
            return 0, count
        middle = len(self.iterations) // 2
        marks = [cycle for cycle, _ in self.iterations[middle : middle + 3]]
        if len(marks) == 3:
            first, _, last = np.searchsorted(self.starts, marks).tolist()
            if first < last:
                return first, min(last, first + _SPANS_SHOWN)
        return (count - _SPANS_SHOWN) // 2, (count + _SPANS_SHOWN) // 2

    def for_page(self) -> dict[str, Any]:
        # A long run repeats few descriptions, so each is sent once.
        kinds: dict[tuple[str, str, str], int] = {}
        which = [kinds.setdefault((span.name, span.stage, span.where), len(kinds)) for span in self.spans]
        return {
            "kind": "timeline",
            "kinds": list(kinds),
            "which": which,
            "supersteps": [span.superstep for span in self.spans],
            "cycles": list(zip(*(span.cycles for span in self.spans), strict=True)),
            "iterations": self.iterations,
            "window": self.window,
            "clock": self.clock,
        }

    def draw(self, axes: "Axes", width: float) -> Legend:
        first, last = self.window
        spans = self.spans[first:last]
        starts = self.starts[first : last + 1]
        cycles = int(starts[-1] - starts[0]) or 1
        scale = Scale("Modelled device time", "seconds")
        unit, seconds = scale.unit(starts[-1] / self.clock)
        unit_cycles = seconds * self.clock

        _draw_blocks(axes, list(self._blocks(spans, starts)), unit_cycles, (width - _LABEL_ROOM) / cycles)
        legend = self._draw_phases(axes, spans, starts, unit_cycles)
        for cycle, number in self.iterations:
            if starts[0] <= cycle <= starts[-1]:
                legend["end of an iteration"] = axes.axvline(cycle / unit_cycles, color="black", lw=1, dashes=(3, 2))
                axes.text(cycle / unit_cycles, 1.02, f"{number:,}", transform=axes.get_xaxis_transform(), ha="center")

        names = [*(f"Stage {depth + 1}" for depth in range(self._depth)), "Kernel", "Phase"]
        axes.set_yticks(range(len(names)), names)
        axes.tick_params(axis="y", length=0)
        axes.set(xlim=(starts[0] / unit_cycles, (starts[0] + cycles) / unit_cycles), ylim=(len(names) - 0.5, -0.5))
        scale.apply(axes.xaxis, unit, width)
        return legend

    @property
    def _depth(self) -> int:
        first, last = self.window
        return max(len(_stages(span)) for span in self.spans[first:last])

    def _blocks(self, spans: Sequence[Span], starts: np.ndarray) -> Iterator[Block]:
        """Neighbouring spans of one stage share a block."""
        depth = self._depth
        for lane in range(depth):
            at = 0
            for path, members in itertools.groupby(_stages(span)[: lane + 1] for span in spans):
                after = at + len(list(members))
                if len(path) > lane:
                    yield Block(path[lane], lane, starts[at], starts[after] - starts[at])
                at = after
        for span, start in zip(spans, starts, strict=False):
            yield Block(span.name, depth, start, sum(span.cycles))

    def _draw_phases(self, axes: "Axes", spans: Sequence[Span], starts: np.ndarray, unit_cycles: float) -> Legend:
        """The legend has each phase's share of the window."""
        cycles = np.array([span.cycles for span in spans])
        lefts = starts[:-1, None] + np.cumsum(cycles, axis=1) - cycles
        legend: Legend = {}
        for phase, left, size in zip(PHASES, lefts.T, cycles.T, strict=True):
            if size.any():
                stretches = np.column_stack([left, size])[size > 0] / unit_cycles
                label = f"{phase} {size.sum() / cycles.sum():.1%}"
                legend[label] = axes.broken_barh(stretches, (self._depth + 0.56, 0.88), **fill_style(phase))
        return legend


def _stages(span: Span) -> list[str]:
    return span.stage.split("/") if span.stage else []


def _draw_blocks(axes: "Axes", blocks: Sequence[Block], unit_cycles: float, inches_per_cycle: float) -> None:
    """Each block gets as much of its name as fits."""
    colours: dict[str, str] = {}
    for lane in {block.lane for block in blocks}:
        members = [block for block in blocks if block.lane == lane]
        stretches = [(block.start / unit_cycles, block.cycles / unit_cycles) for block in members]
        fills = [
            colours.setdefault(block.name, _STAGE_COLOURS[len(colours) % len(_STAGE_COLOURS)]) for block in members
        ]
        axes.broken_barh(stretches, (lane - 0.44, 0.88), facecolors=fills, edgecolor="0.35", linewidth=0.4)
    for block in blocks:
        room = int(block.cycles * inches_per_cycle / text_inches(1, 7.5)) - 1
        name = printable(block.name)
        if len(name) > room:
            name = re.sub(r" [\d.]+%$", "", name)  # Half a share would read as another number.
        if room >= min(len(name), 5):
            shown = name if len(name) <= room else f"{name[: room - 1]}…"
            place = block.start / unit_cycles, block.lane
            axes.annotate(shown, place, (2.5, 0), textcoords="offset points", va="center", size=7.5)
