"""Keeps the pages of Plasma that a process is done with from counting as its own memory."""

import ctypes
import mmap
import sys
from pathlib import Path


def let_go_of_plasma() -> None:
    """Unmap the store's pages from this process. Their contents stay, and are mapped again when they are touched.

    Otherwise each page that a driver ever wrote or read stays in its resident set, which batch systems set limits on.
    """
    if sys.platform != "linux":
        return
    madvise = ctypes.CDLL(None).madvise
    # "7f2a0000-7f3a0000 rw-s 00000000 00:1a 7 /dev/shm/plasmaAbCdEf (deleted)"
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, *_ = line.split()
        if permissions.endswith(b"s") and b"/plasma" in line:
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
