"""Gets this process a Ray: the caller's own, a cluster's, or a new private one. Importing this does not import Ray."""

from ipusim.cluster.startup.connection import Connection, connect, may_have_a_cluster, start_early
from ipusim.cluster.startup.settings import loopback

__all__ = ["Connection", "connect", "loopback", "may_have_a_cluster", "start_early"]
