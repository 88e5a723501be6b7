"""What all charts have: a title, a table of their data, and the way to a file. Matplotlib is loaded only to draw."""

import io
import textwrap
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa
import pyarrow.csv

from ipusim.errors import InputError
from ipusim.report.files import write_file
from ipusim.report.wording import printable

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMATS = ("svg", "pdf", "png", "csv")
Legend = dict[str, "Artist"]
"""What to show in a legend, by its label."""

_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.88",
    "hatch.linewidth": 0.5,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.fontsize": 8,
    "savefig.dpi": 200,
    # A dollar sign in a user's name must not start a formula.
    "text.parse_math": False,
    # Text stays text, and publishers' checks refuse Matplotlib's default of Type 3 fonts.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "svg.hashsalt": "ipusim",
}
# With no date in it, the same chart gives the same file.
_UNDATED: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
_MARGIN = 0.08
_SOFT_INK = "0.3"
# A generous mean width of a character, as a share of the font's size.
_CHARACTER_WIDTH = 0.56


def text_inches(characters: int, points: float = 8) -> float:
    return characters * _CHARACTER_WIDTH * points / 72


def shortened(name: str, length: int) -> str:
    """A name that is too long loses its outer stages, or else its middle, since names mostly differ at their ends."""
    name = printable(name)
    if len(name) <= length:
        return name
    stages = name.split(" › ")
    for outer in range(1, len(stages)):
        inner = " › ".join(["…", *stages[outer:]])
        if len(inner) <= length:
            return inner
    return f"{name[: length // 4]}…{name[length // 4 + 1 - length :]}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Chart(ABC):
    """A picture with its data. `save` writes either, `table` has the data, and `figure` gives the picture to change."""

    title: str
    subtitle: str = ""
    footnotes: Sequence[str] = ()
    table: pa.Table = field(repr=False)

    width: ClassVar[float] = 5.6
    """In inches, as is `height`, which leaves out the titles and the legend."""

    @property
    def height(self) -> float:
        return 2.7

    def save(self, path: str | Path) -> None:
        """Write the picture as .svg, .pdf or .png, or its data as .csv."""
        (content,) = self.render(format_of(path))
        write_file(path, content)

    def render(self, *formats: str) -> list[bytes]:
        """The content of a file in each format. The picture is laid out only once."""
        figure = None
        contents = []
        for name in formats:
            content = io.BytesIO()
            if name == "csv":
                pyarrow.csv.write_csv(self.table, content)
            else:
                figure = figure or self.figure()
                with _style():
                    figure.savefig(content, format=name, metadata=_UNDATED[name])
                figure.set_layout_engine("none")
            contents.append(content.getvalue())
        return contents

    def figure(self) -> "Figure":
        """The picture, as a Matplotlib figure."""
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        with _style():
            figure = Figure(figsize=(self.width, self.height), layout="constrained")
            FigureCanvasAgg(figure)
            self._frame(figure, self._fill(figure))
        return figure

    @abstractmethod
    def draw(self, axes: "Axes", width: float) -> Legend:
        """Draw on axes that, with their labels, are so many inches wide."""

    def for_page(self) -> dict[str, Any] | None:
        """What the page's script needs to draw this chart, if that is how the page shows it."""
        return None

    def _fill(self, figure: "Figure") -> Legend:
        return self.draw(figure.add_subplot(), self.width)

    def _frame(self, figure: "Figure", legend: Legend) -> None:
        """Make the figure taller by the titles above the axes, and by the legend and footnotes below them."""
        from matplotlib.transforms import ScaledTranslation

        inches = figure.dpi_scale_trans
        from_top = inches + ScaledTranslation(0, 1, figure.transFigure)  # type: ignore[arg-type]

        def write(lines: Sequence[str], points: float, y: float, **style: Any) -> float:
            per_line = int((self.width - 2 * _MARGIN) / text_inches(1, points))
            wrapped = [part for line in lines for part in textwrap.wrap(printable(line), per_line, max_lines=4)]
            if not wrapped:
                return 0
            text = figure.text(_MARGIN, y, "\n".join(wrapped), size=points, **style)
            return float(text.get_window_extent().height / figure.dpi + 0.05)

        above = _MARGIN
        above += write([self.title], 11, -above, transform=from_top, va="top")
        above += write([self.subtitle], 8, -above, transform=from_top, va="top", color=_SOFT_INK)
        below = _MARGIN
        below += write(self.footnotes, 7.5, below, transform=inches, va="bottom", color=_SOFT_INK)
        if legend:
            below += self._add_legend(figure, legend, below)
        total = above + self.height + below
        figure.set_figheight(total)
        figure.set_layout_engine("constrained", rect=(0, below / total, 1, self.height / total), w_pad=_MARGIN)

    def _add_legend(self, figure: "Figure", legend: Legend, bottom: float) -> float:
        """Give the legend as many columns as fit, and return its height."""
        labels = [shortened(label, 70) for label in legend]
        for columns in range(min(len(labels), 8), 0, -1):
            box = figure.legend(
                list(legend.values()),
                labels,
                ncols=columns,
                loc="lower center",
                bbox_to_anchor=(self.width / 2, bottom),
                bbox_transform=figure.dpi_scale_trans,
                borderaxespad=0,
                columnspacing=1.4,
                handlelength=2.6,
                frameon=False,
            )
            extent = box.get_window_extent()
            if extent.width / figure.dpi <= self.width or columns == 1:
                break
            box.remove()
        return float(extent.height / figure.dpi)


@dataclass(frozen=True, kw_only=True, eq=False)
class Panels(Chart):
    """Several charts in one picture, with one legend."""

    panels: Sequence[Chart]
    columns: int = 3

    width = 9.0

    @property
    def height(self) -> float:
        return 2.8 * self._rows

    def draw(self, axes: "Axes", width: float) -> Legend:
        raise NotImplementedError("Panels take a whole figure.")

    @property
    def _rows(self) -> int:
        return -(-len(self.panels) // self.columns)

    def _fill(self, figure: "Figure") -> Legend:
        columns = min(self.columns, len(self.panels))
        legend: Legend = {}
        # Each is laid out by itself, or one panel's long labels would squeeze those above and below it.
        places = figure.add_gridspec(self._rows, 1)
        rows = [places[row].subgridspec(1, columns) for row in range(self._rows)]
        for number, panel in enumerate(self.panels):
            row, column = divmod(number, columns)
            axes = figure.add_subplot(rows[row][column])
            axes.set_title(shortened(panel.title, int(self.width / columns / text_inches(1, 10.5))))
            legend |= panel.draw(axes, self.width / columns)
        return legend


def format_of(path: str | Path) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in FORMATS:
        raise InputError(f"{path}: a chart is saved as .svg, .pdf or .png, and its data as .csv.")
    return suffix


def table_of(rows: Sequence[dict[str, Any]]) -> pa.Table:
    """Rows as a table. Arrow takes only UTF-8, which a file's name need not be."""

    def clean(value: Any) -> Any:
        return value.encode(errors="replace").decode() if isinstance(value, str) else value

    return pa.Table.from_pylist([{key: clean(value) for key, value in row.items()} for row in rows])


@contextmanager
def _style() -> Iterator[None]:
    import matplotlib.style

    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # A letter that the font lacks is drawn as a box, which says as much.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield
