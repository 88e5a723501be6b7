"""The cores and memory that this process may use, which under a container, SLURM or taskset are not the host's.

Linux enforces such limits through control groups. They form a tree, and the limit of every ancestor holds too.
"""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

__all__ = ["available_memory", "usable_cores", "usable_memory"]

_PROC = Path("/proc/self")


def usable_cores() -> int:
    """The number of processes that can spin at once: the affinity mask's cores, or the whole cores in the CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups("cpu"):
        # Each version gives the microseconds allowed in a period, and then the period's.
        quota = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if quota:
            allowed, period = quota
            cores = min(cores, allowed // period)
    return max(cores, 1)


def usable_memory() -> int:
    """The most bytes of memory that this process could have, were nothing else running."""
    limits = [limit for _, limit in _memory_limits()]
    return min([psutil.virtual_memory().total, *limits])


def available_memory() -> int:
    """The bytes of memory that this process could take now, beyond what it has."""
    rooms = [max(limit - _memory_held(group), 0) for group, limit in _memory_limits()]
    return min([psutil.virtual_memory().available, *rooms])


def _memory_limits() -> Iterator[tuple[Path, int]]:
    for group in _control_groups("memory"):
        for limit in _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes"):
            yield group, limit


def _memory_held(group: Path) -> int:
    """A group's use of memory, without the cached files, which the kernel drops when it needs room."""
    used = _numbers(group / "memory.current") or _numbers(group / "memory.usage_in_bytes")
    counters = dict(line.split() for line in _read(group / "memory.stat").splitlines())
    prefix = "total_" if "total_inactive_file" in counters else ""  # Version 1 counts descendants under this prefix.
    cached = sum(int(counters.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
    return max(sum(used) - cached, 0)


def _control_groups(controller: str) -> Iterator[Path]:
    """The directories of this process's group and of its visible ancestors, in both versions of the hierarchy."""
    # A line is "4:cpu,cpuacct:/docker/1f" in version 1. Version 2 names no controller: "0::/docker/1f".
    memberships: dict[str, PurePosixPath] = {}
    for line in _read(_PROC / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        memberships |= dict.fromkeys(controllers.split(","), PurePosixPath(path))

    # "37 36 0:33 /docker/1f /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu" shows the group /docker/1f at that directory.
    for line in _read(_PROC / "mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        if filesystem.startswith("cgroup2 "):
            own = memberships.get("")
        elif filesystem.startswith("cgroup ") and controller in filesystem.split()[-1].split(","):
            own = memberships.get(controller)
        else:
            continue
        top, directory = mount.split()[3:5]
        if own is not None and own.is_relative_to(top):
            below_top = own.relative_to(top)
            yield from (Path(directory, group) for group in (below_top, *below_top.parents))


def _numbers(*files: Path) -> list[int]:
    """The numbers in control files. There are none if a file is missing, or says "no limit" with `max` or -1."""
    words = [word for file in files for word in _read(file).split()]
    return [int(word) for word in words] if all(map(str.isdigit, words)) else []


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
