"""Charts in which a colour stands for an amount: on each tile, and between each pair of IPUs."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ipusim.report.charting.chart import Chart, Legend
from ipusim.report.charting.scales import Scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# An IPU's tiles are folded into rows, so that the whole picture has about this many.
_ROWS = 32
_MAX_NUMBERED_IPUS = 6
_OVER = "#e0001e"


@dataclass(frozen=True, kw_only=True, eq=False)
class TileMap(Chart):
    """An amount on each tile. `extreme` is the word for the tile with most, and tiles past `limit` do not fit.

    The colours start from 0, so that a small spread looks small.
    """

    scale: Scale
    values: np.ndarray = field(repr=False)
    tiles_per_ipu: int
    extreme: str
    limit: int | None = None

    @property
    def extreme_label(self) -> str:
        tile = int(self.values.argmax())
        unit = f" {self.scale.label.lower()}" if self.scale.kind == "count" else ""
        return f"{self.extreme}: tile {tile:,}, {self.scale.show(self.values[tile])}{unit}"

    def for_page(self) -> dict[str, Any]:
        return {
            "kind": "tiles",
            "scale": dataclasses.asdict(self.scale),
            "values": self.values.tolist(),
            "tilesPerIpu": self.tiles_per_ipu,
            "extreme": self.extreme_label,
            "limit": self.limit,
        }

    def draw(self, axes: "Axes", width: float) -> Legend:
        from matplotlib.patches import Patch

        tiles = len(self.values)
        per_ipu = min(self.tiles_per_ipu, tiles)
        ipus = -(-tiles // per_ipu)
        columns = self._columns(per_ipu, ipus)
        rows = -(-tiles // columns)
        cells = np.pad(self.values.astype(float), (0, rows * columns - tiles), constant_values=math.nan)
        largest = int(self.values.max())
        overflows = self.limit is not None and largest > self.limit
        top = self.limit if overflows and self.limit else largest
        _draw_cells(axes, cells.reshape(rows, columns), self.scale, top, "Blues", overflows)

        rows_per_ipu = per_ipu // columns
        if ipus > 1:
            numbered = np.arange(0, ipus, 2 ** max(math.ceil(math.log2(ipus / 8)), 0))
            axes.set_yticks((numbered + 0.5) * rows_per_ipu - 0.5, [str(ipu) for ipu in numbered])
            if ipus <= 16:
                axes.hlines(np.arange(1, ipus) * rows_per_ipu - 0.5, -0.5, columns - 0.5, color="white", linewidth=1.5)
        folded = f"Tile, in rows of {columns:,}" if rows_per_ipu > 1 else "Tile within its IPU"
        axes.set(xlabel=folded, ylabel="IPU" if ipus > 1 else "Row of tiles")

        row, column = divmod(int(self.values.argmax()), columns)
        (ring,) = axes.plot(column, row, "o", mfc="white", mec="black", markersize=7, clip_on=False, zorder=3)
        legend: Legend = {self.extreme_label: ring}
        return legend | ({"does not fit": Patch(color=_OVER)} if overflows else {})

    @staticmethod
    def _columns(per_ipu: int, ipus: int) -> int:
        """The length of a row. It divides an IPU's tiles, so that no row has parts of two IPUs."""
        wanted = min(_ROWS, math.isqrt(per_ipu * ipus // 2) or 1) / ipus
        divisors = [rows for rows in range(1, _ROWS + 1) if per_ipu % rows == 0]
        return per_ipu // min(divisors, key=lambda rows: abs(rows - wanted))


@dataclass(frozen=True, kw_only=True, eq=False)
class TrafficMap(Chart):
    """The bytes from each IPU to each other, from a table of `source_ipu`, `target_ipu` and `bytes`."""

    ipus: int

    width = 4.6

    @property
    def height(self) -> float:
        return 3.4

    def for_page(self) -> dict[str, Any]:
        columns = [self.table[name].to_pylist() for name in ("source_ipu", "target_ipu", "bytes")]
        return {"kind": "traffic", "ipus": self.ipus, "routes": list(zip(*columns, strict=True))}

    def draw(self, axes: "Axes", width: float) -> Legend:
        sources, targets, sizes = (self.table[name].to_numpy() for name in ("source_ipu", "target_ipu", "bytes"))
        cells = np.full((self.ipus, self.ipus), math.nan)
        cells[sources, targets] = sizes
        scale = Scale("Data over the whole run", "bytes")
        _draw_cells(axes, cells, scale, sizes.max(), "Oranges", overflows=False)
        axes.set(xlabel="To IPU", ylabel="From IPU", aspect="equal")
        if self.ipus <= _MAX_NUMBERED_IPUS:
            for source, target, size in zip(sources, targets, sizes, strict=True):
                ink = "white" if size > 0.6 * sizes.max() else "black"
                axes.text(target, source, scale.show(size), ha="center", va="center", size=7, color=ink)
        return {}


def _draw_cells(axes: "Axes", cells: np.ndarray, scale: Scale, top: float, colours: str, overflows: bool) -> None:
    """Both sets of colours get steadily darker, so they keep their order in grey."""
    from matplotlib import colormaps, ticker

    unit, size = scale.unit(top)
    palette = colormaps[colours].with_extremes(over=_OVER)
    image = axes.imshow(cells / size, palette, vmin=0, vmax=top / size or 1, aspect="auto", interpolation="none")
    bar = axes.figure.colorbar(image, ax=axes, extend="max" if overflows else "neither")
    scale.apply(bar.ax.yaxis, unit, 3)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(8, integer=True, min_n_ticks=1, steps=[1, 2, 4, 5, 10]))
    axes.spines[:].set_visible(True)
