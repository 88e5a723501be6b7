"""The settings that keep Ray on this machine, and ways to apply them without leaving a trace in the caller."""

import os
import shutil
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ipusim.cluster import ray_internals
from ipusim.cluster.startup.room import make_private_directory
from ipusim.cluster.startup.tokens import token_settings


def loopback_settings(directory: Path) -> dict[str, str]:
    """Prepare `directory`, and return the variables under which Ray listens on loopback and contacts nothing."""
    # Ray asks cloud metadata servers where it runs, whatever its flags say, unless its home holds this file.
    (directory / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(directory),
        # These two must not move with the home.
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_TMPDIR": str(directory),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this makes the node's address 127.0.0.1.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",  # Opting out still sends one report, unless the URL is invalid.
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]),
    }


@contextmanager
def environment(settings: Mapping[str, str]) -> Iterator[None]:
    """Set variables, and afterwards undo every change to the environment, Ray's own included."""
    before = dict(os.environ)
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        changed = {name: value for name, value in before.items() if os.environ.get(name) != value}
        os.environ.update(changed)


@contextmanager
def driver_settings(settings: Mapping[str, str]) -> Iterator[None]:
    """Import Ray and make this process ready to talk to a cluster, with `settings` in its environment."""
    with environment(settings), ray_internals.without_probe_or_uv():
        ray_internals.reload_authentication()
        yield


@contextmanager
def loopback() -> Iterator[Path]:
    """Keep on this machine any Ray that the block starts by other means, such as `ray.cluster_utils.Cluster`.

    Child processes inherit the settings and the token. Yields Ray's directory, which is removed afterwards, so shut
    that Ray down inside the block. Give its nodes `resources={"TPU": 0}`, or a TPU host asks its metadata server.
    """
    directory = make_private_directory()
    try:
        with driver_settings(loopback_settings(directory) | token_settings(directory / "token")):
            yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
