"""A Parquet file of triplets, read a few row groups at a time, so that no process needs all of it."""

import os
from dataclasses import dataclass

import numpy as np

from ipusim.documents import split_selection
from ipusim.errors import InputError

from ._arrays import number_array
from ._checks import at_line, non_finite_error
from ._titles import find_roles
from ._triplets import whole_indices


@dataclass(frozen=True)
class RowGroups:
    """`titles` name the columns of rows, columns and values. Group g has the records from `offsets[g]` on."""

    path: str
    name: str
    size: int
    titles: list[str]
    offsets: np.ndarray

    @staticmethod
    def find(given: str | os.PathLike[str]) -> "RowGroups | None":
        """None for any other file. Reading it whole then also tells what is wrong with it, if anything is."""
        file, selection = split_selection(given)
        path = os.path.abspath(os.path.expanduser(file))
        if selection is not None or not os.path.isfile(path) or not os.access(path, os.R_OK):
            return None
        with open(path, "rb") as stream:
            if stream.read(4) != b"PAR1":
                return None
        import pyarrow as pa
        from pyarrow import parquet

        try:
            metadata = parquet.read_metadata(path)
            names = metadata.schema.to_arrow_schema().names
        except (pa.ArrowException, OSError, UnicodeDecodeError):
            return None
        roles = find_roles(names, str(file))
        if roles.keys() != {"row", "column", "value"}:
            return None
        records = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        titles = [names[roles[role]] for role in ("row", "column", "value")]
        return RowGroups(path, str(file), os.path.getsize(path), titles, np.cumsum([0, *records]))

    @property
    def records(self) -> int:
        return int(self.offsets[-1])

    def is_here(self) -> bool:
        """Whether this host has the file too."""
        return os.path.isfile(self.path) and os.path.getsize(self.path) == self.size

    def read(self, groups: range) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows and columns as the file numbers them, and finite values. In messages, records stand in for lines."""
        import pyarrow as pa
        from pyarrow import parquet

        def line_of(entry: int) -> int:
            return int(self.offsets[groups.start]) + entry + 1

        try:
            table = parquet.ParquetFile(self.path).read_row_groups(groups, self.titles, use_threads=False)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise InputError(
                f"{self.name}: this Parquet file is truncated or damaged ({error}). Fetch it again."
            ) from None
        for title in self.titles:
            if table[title].null_count:
                record = line_of(table[title].is_null().to_numpy().argmax())
                raise InputError(
                    f"{self.name}: column {title!r} has no value in record {record}. Fill it in or drop the record."
                )
        rows, columns, values = (
            number_array(table[title].to_numpy(), f"{self.name}, column {title!r}") for title in self.titles
        )
        if not np.isfinite(values).all():
            raise non_finite_error(at_line(self.name, line_of(int(np.isfinite(values).argmin()))), "the value")
        rows = whole_indices(rows, 0, "row", self.name, line_of)
        columns = whole_indices(columns, 0, "column", self.name, line_of)
        return rows, columns, values.astype(np.float64, copy=False)
