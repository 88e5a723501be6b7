"""Reading the JSON documents that users write: solver configs and machine files."""

import difflib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

from ipusim.errors import InputError

MAX_DOCUMENT_BYTES = 100_000
# Deeper documents are left to json5, which refuses those that would exhaust the stack of whatever reads them next.
_PLAIN_DEPTH = 20


def preset_names(kind: str) -> list[str]:
    return sorted(path.stem for path in _preset_folder(kind).glob("*.json*"))


def locate(name_or_path: str | Path, kind: str) -> Path:
    """An existing file, or else the preset of that name among the shipped `kind` ("solvers" or "machines")."""
    if os.path.exists(name_or_path) and not os.path.isdir(name_or_path):
        return Path(name_or_path)
    for path in _preset_folder(kind).glob("*.json*"):
        if path.stem == str(name_or_path).lower():
            return path
    raise InputError(
        f"'{name_or_path}' is neither a file nor a preset. The presets are: {', '.join(preset_names(kind))}."
    )


def split_selection(path: str | os.PathLike[str]) -> tuple[str, str | None]:
    """The file and the name in `FILE:NAME`. A file whose own name has a colon is taken as it is."""
    text = os.fspath(path)
    file, _, wanted = text.rpartition(":")
    if wanted and os.path.isfile(os.path.expanduser(file)) and not os.path.exists(os.path.expanduser(text)):
        return file, wanted
    return text, None


def names_a_file(path: str | os.PathLike[str]) -> bool:
    """Whether this is `FILE` or `FILE:NAME` for a file or pipe that exists."""
    file = os.path.expanduser(split_selection(path)[0])
    return os.path.exists(file) and not os.path.isdir(file)


def read_document(path: Path) -> dict[str, Any]:
    """Parse a JSON object that may have comments and trailing commas."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_DOCUMENT_BYTES + 1)
        if len(content) > MAX_DOCUMENT_BYTES:
            raise InputError(f"{path}: larger than {MAX_DOCUMENT_BYTES:,} bytes, so hardly a configuration file.")
        document = _parse(content.decode("utf-8-sig"))
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8 text. Save the file as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply to read.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON: {str(error).replace('<string>:', 'line ')}.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected a JSON object in braces, found a {type(document).__name__}.")
    return document


def as_unicode(text: str) -> str:
    """The text without the surrogates that stand for a file name's bytes that are not UTF-8. Arrow refuses those."""
    return text.encode(errors="replace").decode()


def is_ignored_key(key: str) -> bool:
    """Keys that users keep as notes or as switched-off settings."""
    return key.startswith(("_", "$")) or key.endswith("_XXX")


def nearest(word: str, choices: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    return by_lower_case[difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0)[0]]


def _parse(text: str) -> object:
    """Plain JSON is tried first, since json5 takes over 0.1 s for a machine file, and every program reads one."""
    with suppress(ValueError):
        document = json.loads(text, object_pairs_hook=_without_repeated_keys)
        if _depth(document) <= _PLAIN_DEPTH:
            return document
    import json5

    return json5.loads(text, allow_duplicate_keys=False)


def _without_repeated_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    values = dict(pairs)
    if len(values) < len(pairs):
        raise ValueError("a key is repeated")
    return values


def _depth(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    items = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_depth, items), default=0)


def _preset_folder(kind: str) -> Path:
    return Path(str(resources.files("ipusim.configs") / kind))
