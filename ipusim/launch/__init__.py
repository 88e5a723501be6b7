"""Compiles a program and runs it, in this process or on Ray."""

from ipusim.compiler.costs.ranges import TimeRange
from ipusim.launch.estimates import Estimate, estimate
from ipusim.launch.result import Result
from ipusim.launch.session import Session, run

__all__ = ["Estimate", "Result", "Session", "TimeRange", "estimate", "run"]
