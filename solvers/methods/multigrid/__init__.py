"""Algebraic multigrid: the hierarchy comes from the host, and every cycle runs on the tiles."""

from . import cycle

__all__ = ["cycle"]
