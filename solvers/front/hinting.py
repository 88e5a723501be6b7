"""The hints of a solve, from its keywords and its config."""

import os
from collections.abc import Mapping
from typing import Any

from ..config import RunConfig
from ..problems.hints import Hints

_NAMES = ("block_size", "near_null_space", "null_space", "fields")


def hints_for(rows: int, config: RunConfig, keywords: Mapping[str, Any]) -> Hints:
    """A keyword takes the place of the config's key."""
    given = {name: getattr(config, name) if keywords[name] is None else keywords[name] for name in _NAMES}
    return Hints.read(rows, **given, read_as=config.read_as)


def hints_as_keys(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The changes that write the keywords into a config. An array cannot be written, and only clears its key."""
    given = {name: keywords[name] for name in _NAMES if keywords[name] is not None}
    keys: dict[str, Any] = {
        name: os.fspath(value) if isinstance(value, str | os.PathLike) else None for name, value in given.items()
    }
    if "block_size" in given:
        keys["block_size"] = int(given["block_size"])
    return keys
