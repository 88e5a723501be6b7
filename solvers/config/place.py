"""Where a value stands in a config, and which file a name there means."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ipusim.documents import locate
from ipusim.errors import InputError

MAX_CHAIN = 16


@dataclass(frozen=True)
class Place:
    """A position in a config. Errors name it, and relative paths start from its file."""

    source: str
    """The file or preset as the user named it, or "config" for a dictionary."""
    keys: tuple[str, ...] = ()
    depth: int = 1
    """The nesting of a solver that stands here. The outermost has 1."""
    files: tuple[Path, ...] = ()
    """The files that led here, each named by the one before. The last holds this place."""
    is_change: bool = False
    """Whether this is in an object that `extends` another, where null removes a key."""

    def at(self, key: object) -> "Place":
        return replace(self, keys=(*self.keys, str(key)))

    @property
    def key(self) -> str:
        """The path of keys, as in innerSolver.preconditioner.type."""
        return ".".join(self.keys) or "solver"

    def error(self, message: str) -> InputError:
        return InputError(f"{self.source}: {message}")

    def locate(self, name: str) -> Path:
        """The config that a name means here: a file beside this one, or in the working directory, or a preset."""
        name = os.path.expanduser(name)
        if self.files:
            beside = self.files[-1].parent / name
            if os.path.isfile(beside):
                return beside
        return locate(name, "solvers")

    def top_of(self, file: Path, source: str) -> "Place":
        """The outermost object of a file that is named here."""
        files = (*self.files, file)
        if file.resolve() in map(Path.resolve, self.files):
            raise InputError(f"the configs name each other in a circle: {' -> '.join(map(str, files))}.")
        if len(files) > MAX_CHAIN:
            raise InputError(f"more than {MAX_CHAIN} configs name each other in a chain. Merge some of them.")
        return Place(source, files=files)
