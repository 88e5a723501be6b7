"""The directory that receives a run's summary and record."""

import os
from pathlib import Path

from ipusim.errors import InputError

from .result import SolveResult

SUMMARY_FILE = "summary.json"


def make_profile_directory(template: str | os.PathLike[str], matrix: str, tiles: int) -> Path:
    """Made before the run, so that a long solve is not started in vain."""
    directory = Path(os.fspath(template).replace("%tiles%", str(tiles)).replace("%matrix%", matrix)).expanduser()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{directory}: cannot make this directory: {error.strerror}.") from None
    if not os.access(directory, os.W_OK | os.X_OK):
        raise InputError(f"{directory}: no permission to write there. Choose another place.")
    return directory


def write_summary(directory: Path, result: SolveResult) -> None:
    path = directory / SUMMARY_FILE
    draft = path.with_suffix(".part")
    try:
        draft.write_text(result.to_json() + "\n")
        draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}.") from None
