"""Charts of amounts that have names, each a bar that may have several parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ipusim.report.charting.chart import Chart, Legend, shortened, text_inches
from ipusim.report.charting.lines import RANGE
from ipusim.report.charting.scales import Scale, fill_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BAR_INCHES = 0.24
# The share of a chart's width that the bars' names may take.
_NAME_ROOM = 0.42


class Bar(NamedTuple):
    """`values` has one for each part. `low` and `high` bound their sum, and `remark` stands at the bar's end."""

    name: str
    values: Sequence[float]
    remark: str = ""
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class BarChart(Chart):
    """`category` says what the bars' names are."""

    category: str
    scale: Scale
    parts: Sequence[str]
    bars: Sequence[Bar]

    @property
    def height(self) -> float:
        return 0.7 + _BAR_INCHES * max(len(self.bars), 2)

    def draw(self, axes: "Axes", width: float) -> Legend:
        names = [shortened(bar.name, int(_NAME_ROOM * width / text_inches(1))) for bar in self.bars]
        length = width - text_inches(max(map(len, names))) - 0.5
        ends = np.array([bar.high or sum(bar.values) for bar in self.bars], float)
        unit, size = self.scale.unit(ends.max())
        places = np.arange(len(self.bars))

        legend: Legend = {}
        left = np.zeros(len(self.bars))
        for number, part in enumerate(self.parts):
            values = np.array([bar.values[number] for bar in self.bars], float) / size
            legend[part] = axes.barh(places, values, 0.7, left, **fill_style(part, number))[0]
            left += values
        legend |= self._draw_ranges(axes, size)
        remarks = [_remark_with_range(bar, size) for bar in self.bars]
        for place, remark, end in zip(places, remarks, ends / size, strict=True):
            axes.annotate(remark, (end, place), (4, 0), textcoords="offset points", va="center", size=7.5)

        axes.set_yticks(places, names)
        axes.tick_params(axis="y", length=0)
        axes.set(ylabel=self.category, ylim=(len(self.bars) - 0.4, -0.6))
        axes.set_xlim(0, _room_for_remarks(remarks, ends / size, length))
        self.scale.apply(axes.xaxis, unit, length)
        axes.grid(axis="x")
        return legend

    def _draw_ranges(self, axes: "Axes", size: float) -> Legend:
        legend: Legend = {}
        for place, bar in enumerate(self.bars):
            if bar.low is not None and bar.high is not None:
                bounds = [bar.low / size, bar.high / size]
                (legend[RANGE],) = axes.plot(bounds, [place, place], "|-", color="black", linewidth=1, markersize=6)
        return legend


def _remark_with_range(bar: Bar, size: float) -> str:
    """The remark stands at the end of the range, whose value it would otherwise be taken for."""
    if bar.low is None or bar.high is None:
        return bar.remark
    return f"{bar.remark} ({bar.low / size:.4g} to {bar.high / size:.4g})"


def _room_for_remarks(remarks: list[str], ends: np.ndarray, length: float) -> float:
    """The end of an axis, `length` inches long, on which every remark still fits."""
    shares = np.array([text_inches(len(remark) + 1) / length if remark else 0 for remark in remarks])
    return float((ends / np.maximum(1 - shares, 0.3)).max()) or 1
