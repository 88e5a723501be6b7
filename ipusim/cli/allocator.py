"""Tunes glibc's allocator for a solve's set-up, whose threads make and drop arrays of a few megabytes."""

import ctypes
import platform

# The numbers of these settings in <malloc.h>.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_ARENA_MAX = -8


def reuse_freed_memory() -> None:
    """By default most such arrays get fresh pages, and clearing those takes a tenth of the whole command."""
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_THRESHOLD, 32 << 20)
    mallopt(_TRIM_THRESHOLD, 128 << 20)
    mallopt(_ARENA_MAX, 1)
