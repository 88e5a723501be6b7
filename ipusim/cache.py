"""Results that are slow to make, kept on disk between runs. Anything in the cache may be deleted at any time."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path

_DIGEST_BYTES = 32


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ipusim"


def cached(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` returns. A damaged entry is made again, and a cache that cannot be written only costs time."""
    path = cache_folder() / kind / key
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    content = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_bytes(hashlib.sha256(content).digest() + content)
        draft.replace(path)
    return content
