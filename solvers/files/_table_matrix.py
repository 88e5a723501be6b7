"""The matrix that a table of numbers stands for: its lines are either triplets or the matrix's own rows."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from ipusim.errors import InputError
from ipusim.notices import log

from ._arrays import as_any_matrix
from ._checks import at_line, require_matrix_size
from ._hints import Hints, settle_with
from ._titles import find_roles
from ._triplets import LineOf, Triplets, are_indices, whole_indices

_FIRST_ROUNDED_INDEX = 100_000  # MATLAB's dlmwrite and csvwrite keep five digits


@dataclass(frozen=True)
class Table:
    """Columns of numbers, with their titles, which may be empty, and their positions among the file's columns.

    `sizes` is a line such as 'rows columns' above them.
    """

    name: str
    titles: list[str]
    positions: list[int]
    numbers: np.ndarray
    line_of: LineOf
    sizes: list[int] = field(default_factory=list)
    may_hide_decimal_commas: bool = False

    @property
    def width(self) -> int:
        return len(self.titles)

    def with_columns(self, chosen: list[int]) -> "Table":
        titles = [self.titles[k] for k in chosen]
        positions = [self.positions[k] for k in chosen]
        return replace(self, titles=titles, positions=positions, numbers=self.numbers[:, chosen])

    def ends_in_extra_column(self, *titles: str) -> bool:
        """Whether this is a square matrix and one more column, which has one of these titles."""
        return self.width == len(self.numbers) + 1 > 2 and self.titles[-1].lower() in titles

    def without_first_column(self) -> "Table":
        return self.with_columns(list(range(1, self.width)))


def to_matrix(table: Table, hints: Hints) -> sparse.csr_array:
    if "dense" in hints:
        return _dense(table)
    if titled := _in_order_of_titles(table):
        return _sparse(titled, hints)
    if table.ends_in_extra_column("b", "rhs", "total", "sum") and not hints & {"triplets", "complex"}:
        return _dense(table.with_columns(list(range(table.width - 1))))
    if hints & {"triplets", "complex"}:
        width = 4 if "complex" in hints else 3
        if table.width == width + 1 and _numbers_the_lines(table):
            table = table.without_first_column()
        if table.width != width:
            raise InputError(f"{table.name}: expected {width} columns of numbers, but the table has {table.width}.")
        return _sparse(_without_size_line(table, hints), hints)
    triplets = _as_triplets(table)
    if triplets is None and 1 in table.numbers.shape:
        rows, columns = table.numbers.shape
        raise InputError(
            f"{table.name}: the table is {rows} x {columns}, so it is a vector, or a file that was cut short. "
            f"Is it the matrix all the same? {settle_with('dense')}"
        )
    if triplets is None:
        has_extra_column = table.width == len(table.numbers) + 1 > 2
        if has_extra_column and table.positions[-1] > table.positions[-2] + 1:
            readings = "a square matrix beside its right-hand side, which then needs the title b, or one wide matrix"
            raise _ambiguous(table, readings, "dense")
        is_numbered = has_extra_column and _numbers_the_lines(table)
        return _dense(table.without_first_column() if is_numbered else table)
    return _sparse(_without_size_line(triplets, hints), hints)


def _in_order_of_titles(table: Table) -> Table | None:
    """The columns as row, column, value and perhaps imaginary part, if their titles tell."""
    roles = find_roles(table.titles, table.name)
    has_both = {"row", "column"} <= roles.keys()
    if not has_both and not (table.width == 3 and roles.keys() & {"row", "column"}):
        return None
    others = [position for position in range(table.width) if position not in roles.values()]
    missing = [role for role in ("row", "column", "value") if role not in roles]
    if others[:1] == [0] and len(others) > len(missing) and _numbers_the_lines(table):
        del others[0]
    if missing and len(others) != len(missing):
        raise InputError(
            f"{table.name}: needs exactly one column of values beside the indices, but its columns of numbers are "
            f"{table.titles}. Name the one that is meant 'value'."
        )
    roles |= dict(zip(missing, others, strict=False))
    return table.with_columns([roles[role] for role in ("row", "column", "value", "imaginary") if role in roles])


def _as_triplets(table: Table) -> Table | None:
    """The columns of the triplets in a table without telling titles, or None if it is dense."""
    count = len(table.numbers)
    is_square = count == table.width
    starts_with_indices = table.width >= 2 and are_indices(table.numbers[:, :2]).all()
    if table.width == 2 and starts_with_indices and not is_square:
        raise _ambiguous(table, "positions whose values are missing, or a dense matrix", "dense")
    if table.width not in (3, 4):
        return None
    if not starts_with_indices:
        # One bad index among many lines is a mistake in triplets, which reading them as such will point out.
        return table if table.width == 3 and count > 4 and are_indices(table.numbers[:, :2]).mean() >= 0.9 else None

    is_numbered = table.width == 4 and _numbers_the_lines(table) and are_indices(table.numbers[:, 2]).all()
    triplets = table.without_first_column() if is_numbered else table
    kind = "complex" if triplets.width == 4 else "triplets"
    if is_square or count == triplets.width:
        if _leaves_gaps(triplets):
            return None
        raise _ambiguous(table, "lines of row, column and value, or a dense matrix", kind, "dense")
    if table.width == 4 and count == 3 and _numbers_the_lines(table) and _leaves_gaps(triplets):
        return None
    if is_numbered and np.array_equal(table.numbers[:, 0], table.numbers[:, 1]):
        raise _ambiguous(table, "numbered lines of row, column and value, or complex entries", "triplets", "complex")
    if triplets.width == 4 and table.may_hide_decimal_commas:
        raise _ambiguous(table, "complex entries, or values that a decimal comma has cut in two", "complex", "dense")
    rows, columns = triplets.numbers[:, :2].real.T
    if _leaves_gaps(triplets) and rows.max() != columns.max():
        raise _ambiguous(table, "the entries of a matrix with empty rows or columns, or a dense one", kind, "dense")
    if triplets.width == 4:
        log.info(f"{table.name}: the four columns are read as row, column, real part and imaginary part.")
    return triplets


def _ambiguous(table: Table, readings: str, *words: str) -> InputError:
    size = f"{len(table.numbers):,} lines and {table.width} columns"
    return InputError(f"{table.name}: this table of {size} is ambiguous: it could be {readings}. {settle_with(*words)}")


def _numbers_the_lines(table: Table) -> bool:
    labels = table.numbers[:, 0]
    return labels[0] in (0, 1) and np.array_equal(labels, labels[0] + np.arange(len(labels)))


def _leaves_gaps(triplets: Table) -> bool:
    """Whether these triplets would make a poor matrix: a single row or column, or one with an empty row or column."""
    indices = triplets.numbers[:, :2].real
    first = min(indices.min(), 1)
    sizes = indices.max(axis=0) + 1 - first
    return sizes.min() == 1 < sizes.max() or any(len(np.unique(indices[:, k])) < sizes[k] for k in (0, 1))


def _without_size_line(table: Table, hints: Hints) -> Table:
    """Take off a first line 'rows columns entries', which is what remains of Matrix Market without its banner."""
    first, rest = table.numbers[0], table.numbers[1:]
    if table.sizes or any(table.titles) or "no-header" in hints or not len(rest) or not are_indices(first[:3]).all():
        return table
    largest = rest[:, :2].real.max(axis=0)
    if (first[:2].real < largest).any() or first[2].real < len(rest):
        return table
    counts_the_rest = first[2] == len(rest)
    corner_is_listed = (rest[:, :2] == largest).all(axis=1).any()
    if counts_the_rest and corner_is_listed and (first[:2].real <= largest + (rest[:, :2].real.min() == 0)).all():
        sizes = [int(size) for size in first[:2].real]
        return replace(table, numbers=rest, line_of=lambda entry: table.line_of(entry + 1), sizes=sizes)
    is_listed_again = (rest[:, :2] == first[:2]).all(axis=1).any()
    if counts_the_rest or is_listed_again:
        raise InputError(
            f"{at_line(table.name, table.line_of(0))}: this line is ambiguous: it could be an entry, or the size line "
            f"of a Matrix Market file that has no banner. {len(rest):,} entries follow it. "
            f"{settle_with('header', 'no-header')}"
        )
    return table


def _dense(table: Table) -> sparse.csr_array:
    shape = table.numbers.shape
    if table.sizes not in ([], list(shape), [shape[0]]):
        raise InputError(f"{table.name}: the first line gives the size {table.sizes}, but the table has shape {shape}.")
    return as_any_matrix(table.numbers, table.name)


def _sparse(table: Table, hints: Hints) -> sparse.csr_array:
    name, numbers = table.name, table.numbers
    rows = whole_indices(numbers[:, 0], 0, "row", name, table.line_of)
    columns = whole_indices(numbers[:, 1], 0, "column", name, table.line_of)
    first = _first_index(rows, columns, table, hints)
    _refuse_rounded_indices(rows, name)
    shape = _shape(int(rows.max(initial=0)) + 1 - first, int(columns.max(initial=0)) + 1 - first, table, hints)
    require_matrix_size(name, shape, len(numbers), mirrored="symmetric" in hints)
    values = numbers[:, 2] + 1j * numbers[:, 3] if table.width == 4 else numbers[:, 2].copy()
    is_triangular = (rows > columns).any() != (rows < columns).any()
    if is_triangular and shape[0] == shape[1] and "symmetric" not in hints:
        log.warning(
            f"{name}: all entries lie in one triangle, and the matrix is read as triangular. "
            f"Is it half of a symmetric one? {settle_with('symmetric')}"
        )
    triplets = Triplets(name, shape, rows - first, columns - first, values, table.line_of, first)
    return triplets.assemble("symmetric" if "symmetric" in hints else "general")


def _first_index(rows: np.ndarray, columns: np.ndarray, table: Table, hints: Hints) -> int:
    """1 if no index is 0: counting from 0 would then leave the first row and the first column empty."""
    zero_rows, zero_columns = rows == 0, columns == 0
    if "from-0" in hints or (zero_rows.any() and zero_columns.any()):
        return 0
    if zero_rows.any() or zero_columns.any():
        line = table.line_of(int((zero_rows | zero_columns).argmax()))
        present, absent = ("row", "column") if zero_rows.any() else ("column", "row")
        raise InputError(
            f"{at_line(table.name, line)}: the indices are ambiguous: there is a {present} 0 but no {absent} 0. "
            f"If they count from 1, correct this line. Do they count from 0, with an empty {absent}? "
            f"{settle_with('from-0')}"
        )
    return 1


def _refuse_rounded_indices(indices: np.ndarray, name: str) -> None:
    large = indices[indices > _FIRST_ROUNDED_INDEX]
    if large.size >= 10 and not (large % 10).any() and (indices % 10).any():
        raise InputError(
            f"{name}: every row index above {_FIRST_ROUNDED_INDEX:,} ends in 0, so they were rounded to five digits, "
            "as by MATLAB's dlmwrite and csvwrite. Write the file again with writematrix, or save it as .mat."
        )


def _shape(rows: int, columns: int, table: Table, hints: Hints) -> tuple[int, int]:
    """The shape of a matrix whose entries reach to this row and column."""
    if not table.sizes:
        return (max(rows, columns),) * 2 if "symmetric" in hints else (rows, columns)
    size, second = table.sizes[0], table.sizes[-1]
    second_counts_entries = second == len(table.numbers) and second != columns
    shape = (size, size if second_counts_entries else second)
    fits = shape[0] >= rows and shape[1] >= columns and (shape[0] == shape[1] or shape[1] == columns)
    if not fits or (shape[0] != shape[1] and "symmetric" in hints):
        raise InputError(
            f"{table.name}: the first line gives the size {' '.join(map(str, table.sizes))}, but "
            f"{len(table.numbers):,} entries follow, which reach to row {rows:,} and column {columns:,}. "
            "Check that the file is complete. If that line is an entry, its value is missing: fill the empty cell."
        )
    return shape
