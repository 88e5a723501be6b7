"""Gets this process a Ray: the caller's own, a cluster's, or a new private one. Importing this does not import Ray."""

from ipusim.cluster.startup.connection import Connection, connect
from ipusim.cluster.startup.settings import loopback

__all__ = ["Connection", "connect", "loopback"]
