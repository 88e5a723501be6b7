"""What a private Ray needs of this machine: directories and address space. Ray itself would only time out."""

import os
import resource
import shutil
import tempfile
from pathlib import Path

import psutil

from ipusim.errors import RunError
from ipusim.host_limits import available_memory

_MIB = 1 << 20
# Ray appends up to 71 bytes to its directory to name a socket, and the whole may have 103.
_LONGEST_TEMP_ROOT = 12
_LOG_BYTES = 16 * _MIB
# The address space that Ray's libraries and threads add to a process, without the object store.
_RAY_ADDRESS_SPACE = 1400 * _MIB
_SMALLEST_STORE = 80 * _MIB
_STORE_SHARE_OF_MEMORY = 0.3  # As in Ray.


def make_private_directory() -> Path:
    """Make a directory that only this user can enter, with a path short enough for Ray's sockets."""
    root = tempfile.gettempdir()
    if len(os.fsencode(root)) > _LONGEST_TEMP_ROOT:
        root = "/tmp"
    free = shutil.disk_usage(root).free
    if free < _LOG_BYTES:
        raise RunError(
            f"Ray needs {_LOG_BYTES // _MIB} MiB for its logs in {root}, which has {free / _MIB:.1f} MiB free. "
            f"Make room there, or set TMPDIR to another directory with a path of at most {_LONGEST_TEMP_ROOT} bytes."
        )
    return _make_directory("ipusim-", root)


def make_spill_directory() -> Path:
    """Make the directory for what overflows the object store. It lies in TMPDIR, however long that path is."""
    return _make_directory("ipusim-spill-", tempfile.gettempdir())


def _make_directory(prefix: str, root: str) -> Path:
    try:
        return Path(tempfile.mkdtemp(prefix=prefix, dir=root))
    except OSError as error:
        raise RunError(f"Cannot make Ray's directory in {root}: {error.strerror}. Set TMPDIR to another.") from None


def object_store_bytes() -> int | None:
    """A size for the object store that fits under `ulimit -v`, or None if Ray's own choice does.

    Every process of Ray maps the whole store, and so does this one.
    """
    limit = _address_space_limit()
    if limit is None:
        return None
    taken = psutil.Process().memory_info().vms + _RAY_ADDRESS_SPACE
    size = (limit - taken) // 3  # The rest is for the tiles' data.
    if size < _SMALLEST_STORE:
        needed = taken + 3 * _SMALLEST_STORE
        raise RunError(
            f"Ray needs {needed // _MIB:,} MiB of address space in this process, but `ulimit -v` allows "
            f"{limit // _MIB:,} MiB. Raise that limit, or use the inline runtime."
        )
    return size if size < _STORE_SHARE_OF_MEMORY * available_memory() else None


def describe_limits(directory: str) -> str:
    """Sentences on the limits that may have kept Ray from starting with its files under `directory`."""
    free = shutil.disk_usage(directory).free
    sentences = [f"Its temporary directory {directory} has {free // _MIB:,} MiB free."]
    if limit := _address_space_limit():
        sentences.append(f"`ulimit -v` allows each process {limit // _MIB:,} MiB.")
    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    sentences.append(f"`ulimit -n` allows {open_files:,} open files.")
    return " ".join(sentences)


def _address_space_limit() -> int | None:
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit
