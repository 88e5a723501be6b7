"""The axes of charts, and the colours and patterns that keep series and phases apart in grey."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from ipusim.report.charting.chart import text_inches
from ipusim.report.wording import byte_size, byte_unit, duration, time_unit

if TYPE_CHECKING:
    from matplotlib.axis import Axis

# The numbers of colours, markers and dashes have no common factor, so their combinations repeat only slowly.
_COLOURS = ("#1f55c4", "#d9700f", "#0c8a6e", "#222222", "#b0409c", "#7a7a1e", "#c8323f")
_MARKERS = ("o", "s", "^", "D", "v", "<", ">", "p", "*")
_DASHES = ((), (5, 2), (1.2, 1.4), (6, 1.6, 1.2, 1.6), (3, 1.2, 1, 1.2, 1, 1.2))
MAX_SERIES = len(_MARKERS) * len(_DASHES)

# The fills differ in lightness as well as in hatching. Parts that are not phases take these in turn.
_FILLS = {
    "compute": ("#2f5fcf", ""),
    "exchange": ("#f5a455", "////"),
    "sync": ("#e8ebf0", ""),
    "transfer": ("#3fb89c", "xxxx"),
}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
# The room that a slanted label takes along an axis, in inches.
_SLANTED_LABEL = 0.17


@dataclass(frozen=True)
class Scale:
    """An axis: what it shows, and how its numbers are written. `ticks` are the only values to label, if given."""

    label: str
    kind: Literal["count", "seconds", "bytes", "share", "residual"] = "count"
    log: bool = False
    ticks: Sequence[int] = ()

    def show(self, value: float) -> str:
        """A value with its unit."""
        if self.kind == "seconds":
            return duration(value)
        if self.kind == "bytes":
            return byte_size(value)
        return f"{value:.1%}" if self.kind == "share" else f"{value:,.0f}"

    def unit(self, largest: float) -> tuple[str, float]:
        """The unit for values up to `largest`, and its size."""
        if self.kind == "seconds":
            return time_unit(largest)
        if self.kind == "bytes":
            return byte_unit(largest)
        if self.kind == "share":
            return "%", 0.01
        return ("millions", 1e6) if largest >= 2e6 and not self.ticks else ("", 1)

    def label_with(self, unit: str) -> str:
        return f"{self.label} ({unit})" if unit else self.label

    def apply(self, axis: "Axis", unit: str, length: float) -> None:
        """Label an axis, about `length` inches long, whose limits are settled."""
        from matplotlib import ticker

        axis.set_label_text(self.label_with(unit))
        axis.set_minor_formatter(ticker.NullFormatter())
        axis.set_major_formatter(ticker.FuncFormatter(_power_of_ten if self.kind == "residual" else _plain))
        low, high = sorted(axis.get_view_interval())
        if self.ticks:
            self._place_ticks(axis, length / math.log(high / low))
        elif not self.log:
            is_whole = self.kind == "count" and not unit
            bins = min(max(int(length / (text_inches(len(_plain(round(high)))) + 0.22)), 2), 6)
            axis.set_major_locator(ticker.MaxNLocator(bins, integer=is_whole, steps=[1, 2, 2.5, 5, 10]))
        elif self.kind != "residual" and high < 200 * low:
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))

    def _place_ticks(self, axis: "Axis", inches_per_e: float) -> None:
        """Slant the labels if they would touch, and leave out those that would even then."""
        from matplotlib import ticker

        def gap(left: int, right: int) -> float:
            return math.log(right / left) * inches_per_e

        def room(left: int, right: int) -> float:
            return text_inches(len(f"{left:,}{right:,}")) / 2 + 0.04

        ticks = list(self.ticks)
        labelled = ticks
        are_crowded = any(gap(*pair) < room(*pair) for pair in zip(ticks, ticks[1:], strict=False))
        if are_crowded:
            labelled = ticks[-1:]
            for tick in reversed(ticks[:-1]):
                if gap(tick, labelled[-1]) >= _SLANTED_LABEL:
                    labelled.append(tick)
            labelled.reverse()
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if are_crowded else {}
        axis.set_ticks(labelled, [f"{tick:,}" for tick in labelled], **slant)
        axis.set_minor_locator(ticker.FixedLocator(ticks))


def line_style(number: int) -> dict[str, Any]:
    """The colour, marker and dashes of a series."""
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "dashes": _DASHES[number % len(_DASHES)],
    }


def fill_name(part: str, number: int) -> str:
    """The phase whose colour a part of a bar has: its own, or else the one at its place."""
    return part if part in _FILLS else list(_FILLS)[number % len(_FILLS)]


def fill_style(part: str, number: int = 0) -> dict[str, Any]:
    colour, hatch = _FILLS[fill_name(part, number)]
    return {"facecolor": colour, "hatch": hatch, "edgecolor": "0.2", "linewidth": 0.4}


def _plain(value: float, _: object = None) -> str:
    return f"{value:,.9f}".rstrip("0").rstrip(".")


def _power_of_ten(value: float, _: object = None) -> str:
    exponent = round(math.log10(value))
    return f"10{str(exponent).translate(_SUPERSCRIPTS)}" if exponent else "1"
