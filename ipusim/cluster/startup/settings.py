"""The settings that keep Ray on this machine, and ways to apply them without leaving a trace in the caller."""

import os
import secrets
import shutil
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ipusim.cluster import ray_internals
from ipusim.errors import InputError

# Ray appends up to 71 bytes to its directory to name a socket, and the whole may have 103.
_LONGEST_TEMP_ROOT = 12


def make_private_directory() -> Path:
    """Make a directory that only this user can enter, with a path short enough for Ray's sockets."""
    root = tempfile.gettempdir()
    return Path(
        tempfile.mkdtemp(prefix="ipusim-", dir=root if len(os.fsencode(root)) <= _LONGEST_TEMP_ROOT else "/tmp")
    )


def user_token_file() -> Path:
    """Where Ray's own tools look for this user's token, unless RAY_AUTH_TOKEN holds it."""
    return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token").absolute()


def token_settings(fallback: Path) -> dict[str, str]:
    """Name the token that the environment asks for, or else the one in `fallback`. A missing file is made."""
    if os.environ.get("RAY_AUTH_TOKEN"):
        return {}
    path = user_token_file() if os.environ.get("RAY_AUTH_TOKEN_PATH") else fallback
    try:
        if not path.exists() or not path.read_bytes().strip():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            path.touch(mode=0o600)
            path.write_text(secrets.token_hex(32))
    except OSError as error:
        raise InputError(
            f"Cannot keep Ray's token in {path}: {error.strerror}. Set RAY_AUTH_TOKEN_PATH to a file you can write."
        ) from None
    return {"RAY_AUTH_TOKEN_PATH": str(path)}


def login_hint(token_file: str | Path) -> str:
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        return "No login is needed, because RAY_AUTH_MODE is disabled."
    source = "$RAY_AUTH_TOKEN" if os.environ.get("RAY_AUTH_TOKEN") else token_file
    return f"To log in, paste the token into the dashboard's prompt. It is in {source}"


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
        os.environ.update({name: value for name, value in before.items() if os.environ.get(name) != value})


@contextmanager
def driver_settings(settings: Mapping[str, str]) -> Iterator[None]:
    """Import Ray and make this process ready to talk to a cluster, with `settings` in its environment."""
    with environment(settings), ray_internals.without_probe_or_uv():
        ray_internals.forget_token()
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
