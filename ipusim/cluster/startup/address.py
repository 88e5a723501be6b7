"""Finds out within seconds what is wrong with a cluster's address. Ray itself would retry for many minutes."""

import os
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from ipusim.cluster import ray_internals
from ipusim.cluster.startup.settings import driver_settings
from ipusim.cluster.startup.tokens import token_refused
from ipusim.errors import InputError, RunError

PATIENCE_SECONDS = 5
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


class NoHeadError(RunError):
    """Nothing listens at the address, or something other than a Ray head does."""


def host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(
        f"{address!r} is not the address of a Ray head. Give HOST:PORT, as `ipusim cluster` or `ray start --head` "
        "printed it. `ipusim submit` and `ipusim jobs` also take the dashboard's http:// URL."
    )


def reach_head(address: str) -> ray_internals.ControlStore:
    """Return a client of the head's control store. Call it within `driver_settings`, as it sets RAY_AUTH_MODE."""
    from ray.exceptions import RayError

    try:
        with socket.create_connection(host_and_port(address), PATIENCE_SECONDS) as probe:
            # A gRPC server speaks first. A web server, such as the dashboard, stays silent.
            probe.recv(1)
        return _log_in(address)
    except (OSError, RayError) as error:
        cause = getattr(error, "strerror", None) or error
        raise NoHeadError(
            f"No Ray head answers at {address} ({cause}). Check that the cluster "
            "is running, and that this is the head's port (often 6379) and not the dashboard's."
        ) from None


def _log_in(address: str) -> ray_internals.ControlStore:
    """Ray refuses a client whose mode of authentication is not the cluster's, so try both."""
    from ray.exceptions import AuthenticationError

    for mode in ("token", "disabled"):
        os.environ["RAY_AUTH_MODE"] = mode
        ray_internals.reload_authentication()
        with suppress(AuthenticationError):
            return ray_internals.ControlStore(address, PATIENCE_SECONDS)
    raise token_refused(address)


def dashboard_of_head(address: str) -> str:
    """The URL at which this machine reaches the dashboard of the head at `address`."""
    with driver_settings({}):
        head = reach_head(address)
        dashboard = head.dashboard()
        head_is_here = bool(head.head_node_ids() & ray_internals.local_node_ids())
    if not dashboard:
        raise RunError(f"The Ray cluster at {address} runs no dashboard, which jobs need. Start it with one.")
    host, port = host_and_port(dashboard)
    if host in LOOPBACK_HOSTS and not head_is_here:
        head_host, _ = host_and_port(address)
        raise RunError(
            f"The dashboard of the Ray cluster at {address} listens only on its head's loopback interface. Open a "
            f"tunnel with `ssh -N -L {port}:127.0.0.1:{port} {head_host}`, and give --address http://127.0.0.1:{port}"
        )
    return f"http://{dashboard}"


def check_joinable(address: str) -> str:
    """Return the address to give to `ray.init`, which needs one of the cluster's nodes to be on this machine."""
    if address == "auto":
        try:
            address = ray_internals.address_of_local_cluster()
        except ConnectionError:
            raise RunError("Found no running Ray cluster on this machine. Give its address as HOST:PORT.") from None
    if not reach_head(address).node_ids() & ray_internals.local_node_ids():
        raise RunError(
            f"The Ray cluster at {address} has no node on this machine, so it cannot be joined from here. "
            "Run the command on one of its nodes, or send it with `ipusim submit`."
        )
    return address
