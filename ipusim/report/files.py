"""Writing a report's files."""

import os
import uuid
from pathlib import Path

from ipusim.errors import InputError


def make_directory(target: Path) -> Path:
    path = target.expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{target}: cannot make this directory: {error.strerror}.") from None
    return path


def write_file(target: str | Path, content: bytes) -> None:
    """An earlier file is replaced only once the new one is whole."""
    path = Path(target).expanduser()
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(content)  # A pipe or a device must not be renamed over.
            return
        path = Path(os.path.realpath(path))
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".draft-{uuid.uuid4().hex}")
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{target}: cannot be written: {error.strerror}.") from None
