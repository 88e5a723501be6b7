"""Finds out within seconds what is wrong with a cluster's address. Ray itself would retry for many minutes."""

import os
import socket
from urllib.parse import urlsplit

from ipusim.cluster import ray_internals
from ipusim.cluster.startup.settings import user_token_file
from ipusim.errors import InputError, RunError

PATIENCE_SECONDS = 5


class NoHeadError(RunError):
    """Nothing listens at the address, or something other than a Ray head does."""


def token_refused(address: str) -> RunError:
    source = "$RAY_AUTH_TOKEN" if os.environ.get("RAY_AUTH_TOKEN") else user_token_file()
    return RunError(
        f"The Ray cluster at {address} needs its token, and {source} does not hold it. "
        "Copy the token from the head node, and set RAY_AUTH_TOKEN_PATH to that file or RAY_AUTH_TOKEN to its text."
    )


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
    """Return a client of the head's control store."""
    from ray.exceptions import AuthenticationError, RayError

    try:
        with socket.create_connection(host_and_port(address), PATIENCE_SECONDS) as probe:
            # A gRPC server speaks first. A web server, such as the dashboard, stays silent.
            probe.recv(1)
        return ray_internals.ControlStore(address, PATIENCE_SECONDS)
    except AuthenticationError:
        raise token_refused(address) from None
    except (OSError, RayError) as error:
        raise NoHeadError(
            f"No Ray head answers at {address} ({getattr(error, 'strerror', None) or error}). Check that the cluster "
            "is running, and that this is the head's port (often 6379) and not the dashboard's."
        ) from None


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
