"""Results that are slow to make, kept on disk between runs. Anything in the cache may be deleted at any time."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path

MAX_BYTES = 1 << 29
# Trimming looks at every entry, so it is done about this many times for each `MAX_BYTES` that are written.
_TRIMS = 16
# What even the smallest file takes on most disks.
_BLOCK_BYTES = 4096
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
            _mark_used(path)
            return content
    content = make()
    # An entry of nearly the cache's size would push out all the others.
    if len(content) <= MAX_BYTES // 2:
        with contextlib.suppress(OSError):
            _store(path, content)
        if _is_time_to_trim(key, len(content)):
            _trim()
    return content


def is_cached(kind: str, key: str) -> bool:
    return os.path.exists(cache_folder() / kind / key)


def _mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


def _store(path: Path, content: bytes) -> None:
    """Write an entry whole or not at all, since other processes may be reading or writing the same one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(hashlib.sha256(content).digest() + content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _is_time_to_trim(key: str, size: int) -> bool:
    """A draw with odds in proportion to a new entry's size, so that processes need not share a count."""
    draw = int.from_bytes(hashlib.sha256(key.encode()).digest()) % (MAX_BYTES // _TRIMS)
    return draw < max(size, _BLOCK_BYTES)


def _trim() -> None:
    """Keep the most recently used entries that fit in `MAX_BYTES`. Other processes may be deleting them too."""
    entries = []
    with contextlib.suppress(OSError):
        for path in cache_folder().glob("*/*"):
            with contextlib.suppress(OSError):
                status = path.stat()
                entries.append((status.st_mtime_ns, max(status.st_size, _BLOCK_BYTES), path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()
