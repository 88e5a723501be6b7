"""Variables' values in zip archives, in runs of bounded size that are addressed by variable and position."""

import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ipusim.runtime.store import bounded

# A variable's id, a position in its storage, and the values from there on.
Part = tuple[int, int, np.ndarray]
# For each variable's id, the first position of each of its parts. Positions in no part are zero.
Starts = dict[int, list[int]]


@dataclass(frozen=True)
class PartFile:
    """An archive that one group wrote, by its `name` from the checkpoint's directory on."""

    name: str
    starts: Starts


def write_part_file(folder: Path, tiles: range, parts: Iterable[Part]) -> PartFile:
    """Raises `FileNotFoundError` on a node that does not share the folder."""
    path = folder / f"tiles-{tiles[0]}-{tiles[-1]}.zip"
    with durable_archive(path) as archive:
        starts = write_parts(archive, parts)
    return PartFile(f"{folder.name}/{path.name}", starts)


@contextmanager
def durable_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """A new archive, which after the block is on the disk itself."""
    with path.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            yield archive
        file.flush()
        os.fsync(file.fileno())


def write_parts(archive: zipfile.ZipFile, parts: Iterable[Part]) -> Starts:
    starts: Starts = {}
    for variable, start, values in parts:
        for first, end in bounded(0, len(values), values.itemsize):
            starts.setdefault(variable, []).append(start + first)
            write_array(archive, part_name(variable, start + first), values[first:end])
    return starts


def part_name(variable: int, start: int) -> str:
    return f"variables/{variable}/{start}.npy"


def write_array(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    with archive.open(name, "w", force_zip64=array.nbytes > 1 << 30) as member:
        np.lib.format.write_array(member, array, allow_pickle=False)


def read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        return np.lib.format.read_array(member, allow_pickle=False)
