"""Results that are slow to make, kept on disk between runs. Anything in the cache may be deleted at any time."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path

_DIGEST_BYTES = 32


def cache_folder() -> Path:
    """The folder of the cache, which need not exist."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ipusim"


def cached(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` returns. A damaged entry is made again, and a cache that cannot be written only costs time."""
    path = cache_folder() / kind / key
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        digest = stored[:_DIGEST_BYTES]
        content = stored[_DIGEST_BYTES:]
        if hashlib.sha256(content).digest() == digest:
            return content
    content = make()
    with contextlib.suppress(OSError):
        _store(path, content)
    return content


def _store(path: Path, content: bytes) -> None:
    """Write an entry whole or not at all, since other processes may be reading or writing the same one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(hashlib.sha256(content).digest() + content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
