"""Charts of one quantity against another."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ipusim.report.charting.chart import Chart, Legend
from ipusim.report.charting.scales import Scale, line_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PRICED = "priced, not run"
NOT_CONVERGED = "did not converge"
RANGE = "likely range"

# A longer series is a plain line.
_MAX_MARKERS = 40
# With more series than this, their bands would hide one another, so error bars are drawn.
_MAX_BANDS = 3
# The inches of a chart's width that go to the labels of its vertical axis.
_LABEL_ROOM = 0.85
_GUIDE: dict[str, Any] = {"color": "0.45", "linewidth": 0.8, "dashes": (2, 2), "zorder": 1.5}


class Point(NamedTuple):
    """`low` and `high` bound y. Neighbours are joined if they are of one `piece`. `note` is for the page."""

    x: float
    y: float
    low: float | None = None
    high: float | None = None
    piece: int = 0
    mark: str = ""
    note: str = ""


@dataclass(frozen=True)
class Series:
    """`style` numbers the look of the line. `gaps` has the x and the reason of each case that has no value."""

    name: str
    points: Sequence[Point]
    style: int
    gaps: Sequence[tuple[float, str]] = ()


@dataclass(frozen=True)
class Guide:
    """A thin line to compare with, such as a limit or ideal scaling."""

    name: str
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True, kw_only=True, eq=False)
class LineChart(Chart):
    """With `steps`, each value holds until the next point, and the area under it is shaded."""

    x: Scale
    y: Scale
    series: Sequence[Series]
    guides: Sequence[Guide] = ()
    steps: bool = False

    def for_page(self) -> dict[str, Any]:
        series = [vars(each) | line_style(each.style) for each in self.series]
        scales = {"x": dataclasses.asdict(self.x), "y": dataclasses.asdict(self.y)}
        guides = [vars(guide) for guide in self.guides]
        return {"kind": "lines", "series": series, "guides": guides, "steps": self.steps, **scales}

    def draw(self, axes: "Axes", width: float) -> Legend:
        points = [point for series in self.series for point in series.points]
        x_unit, x_size = self.x.unit(max((point.x for point in points), default=1))
        y_unit, y_size = self.y.unit(max((point.y for point in points), default=1))
        axes.set(xscale="log" if self.x.log else "linear", yscale="log" if self.y.log else "linear")
        legend: Legend = {}
        keys: Legend = {}
        for series in self.series:
            painter = _SeriesPainter(axes, series, x_size, y_size)
            legend[series.name] = painter.steps() if self.steps else painter.line()
            keys |= painter.ranges(as_band=len(self.series) <= _MAX_BANDS)
            keys |= painter.marks()
        for guide in self.guides:
            x, y = np.array(guide.points).T
            (keys[guide.name],) = axes.plot(x / x_size, y / y_size, **_GUIDE)

        self._set_limits(axes, has_gaps=any(series.gaps for series in self.series))
        self.x.apply(axes.xaxis, x_unit, width - _LABEL_ROOM)
        self.y.apply(axes.yaxis, y_unit, self.height)
        axes.grid(axis="y")
        return legend | keys

    def _set_limits(self, axes: "Axes", has_gaps: bool) -> None:
        if self.x.ticks:
            first, last = self.x.ticks[0], self.x.ticks[-1]
            padding = max((last / first) ** 0.05, 1.05)
            axes.set_xlim(first / padding, last * padding)
        elif not self.x.log:
            axes.set_xlim(left=0)
        low, high = axes.get_ylim()
        if not self.y.log:
            axes.set_ylim(0, high * 1.05)
        elif self.y.kind == "residual":
            axes.set_ylim(min(low, high / 20), high)
        elif has_gaps:
            axes.set_ylim(low / (high / low) ** 0.08, high)


class _SeriesPainter:
    """The drawer of one series, in the units of the axes."""

    def __init__(self, axes: "Axes", series: Series, x_size: float, y_size: float) -> None:
        self._axes = axes
        self._series = series
        self._style = line_style(series.style)
        self._x_size = x_size
        self._x = np.array([point.x for point in series.points], float) / x_size
        values = np.array([(point.y, point.low, point.high) for point in series.points], float).reshape(-1, 3)
        self._y, self._low, self._high = values.T / y_size

    def line(self) -> Any:
        pieces = np.array([point.piece for point in self._series.points])
        breaks = np.flatnonzero(np.diff(pieces)) + 1
        style = self._style if len(self._x) <= _MAX_MARKERS else self._style | {"marker": ""}
        x = np.insert(self._x, breaks, math.nan)
        y = np.insert(self._y, breaks, math.nan)
        return self._axes.plot(x, y, linewidth=1.3, markersize=4.5, **style)[0]

    def steps(self) -> Any:
        x = np.append(self._x, self._x[-1] + 1)
        y = np.append(self._y, self._y[-1])
        colour = self._style["color"]
        self._axes.fill_between(x, y, step="post", color=colour, alpha=0.15, linewidth=0)
        return self._axes.step(x, y, where="post", color=colour, linewidth=1.2)[0]

    def ranges(self, as_band: bool) -> Legend:
        from matplotlib.lines import Line2D
        from matplotlib.patches import Patch

        if np.isnan(self._low).all():
            return {}
        colour = self._style["color"]
        if as_band and len(self._x) > 1:
            self._axes.fill_between(self._x, self._low, self._high, color=colour, alpha=0.14, linewidth=0)
            return {RANGE: Patch(color="0.85")}
        self._axes.vlines(self._x, self._low, self._high, color=colour, linewidth=0.7, alpha=0.6)
        return {RANGE: Line2D([], [], color="0.4", marker="|", markersize=9, linestyle="")}

    def marks(self) -> Legend:
        """Hollow markers for what was only priced, crosses for failures, and arrows on the axis for the gaps."""
        from matplotlib.lines import Line2D

        axes = self._axes
        marks = np.array([point.mark for point in self._series.points])
        keys: Legend = {}
        if (priced := marks == PRICED).any():
            hollow: dict[str, Any] = {"linestyle": "", "markerfacecolor": "white", "markersize": 5.5}
            axes.plot(
                self._x[priced], self._y[priced], color=self._style["color"], marker=self._style["marker"], **hollow
            )
            keys[PRICED] = Line2D([], [], color="0.2", marker="o", **hollow)
        if (failed := marks == NOT_CONVERGED).any():
            (keys[NOT_CONVERGED],) = axes.plot(self._x[failed], self._y[failed], "x", color="black", markersize=10)
        for x, reason in self._series.gaps:
            on_axis: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "scaley": False, "scalex": False}
            (keys[f"no value: {reason}"],) = axes.plot(x / self._x_size, 0.035, "1", color="black", ms=9, **on_axis)
        return keys
