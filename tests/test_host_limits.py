"""Limits of control groups, in file trees laid out as Docker, Kubernetes and SLURM lay them out."""

import os
from types import SimpleNamespace

import psutil
import pytest

from ipusim import host_limits
from ipusim.errors import InputError
from ipusim.host_limits import available_memory, usable_cores, usable_memory
from ipusim.solvers.files._checks import require_memory

GIB = 1 << 30
VERSION_2 = "42 36 0:38 / {root} rw - cgroup2 cgroup2 rw"


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A host with 64 cores and 512 GiB, of which 500 are free."""
    monkeypatch.setattr(host_limits, "_PROC", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=512 * GIB, available=500 * GIB))

    def lay_out(cgroup, mountinfo, files):
        for name, text in {"cgroup": cgroup, "mountinfo": mountinfo.format(root=tmp_path), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return lay_out


def limits():
    return usable_cores(), usable_memory() / GIB, available_memory() / GIB


def test_without_limits_the_host_counts(host):
    assert limits() == (64, 512, 500)
    host("0::/", VERSION_2, {"cpu.max": "max 100000", "memory.max": "max"})
    assert limits() == (64, 512, 500)


def test_container_of_version_2_whose_cached_files_are_not_held(host):
    memory = {"memory.max": 4 * GIB, "memory.current": 3 * GIB, "memory.stat": f"anon 1\ninactive_file {2 * GIB}"}
    host("0::/", VERSION_2, {"cpu.max": "250000 100000", **memory})
    assert limits() == (2, 4, 3)
    with pytest.raises(InputError, match="3,072 MiB are available"):
        require_memory("a.mtx", "its entries", 5 * GIB)


def test_container_of_version_1_that_sees_only_its_own_group(host):
    host(
        "4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n0::/",
        "1 0 0:1 /docker/1f {root}/c rw shared:1 - cgroup cgroup rw,cpu,cpuacct\n"
        "2 0 0:2 /docker/1f {root}/m rw - cgroup cgroup rw,memory",
        {
            "c/cpu.cfs_quota_us": 50000,
            "c/cpu.cfs_period_us": 100000,
            "m/memory.limit_in_bytes": 4 * GIB,
            "m/memory.usage_in_bytes": 2 * GIB,
            "m/memory.stat": f"inactive_file 0\ntotal_inactive_file {GIB}",
        },
    )
    assert limits() == (1, 4, 3)


def test_limit_of_an_ancestor_holds_and_that_of_a_sibling_does_not(host):
    files = {"job/memory.max": 8 * GIB, "job/step/memory.max": "max", "other/memory.max": GIB}
    host("0::/job/step", VERSION_2, files | {"job/cpu.max": "9900000 100000"})
    assert limits() == (64, 8, 8)
