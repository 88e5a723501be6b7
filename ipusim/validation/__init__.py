"""Predicts published measurements of real IPUs, each from an ordinary DSL program."""

from ipusim.validation.cases import Case, read_cases
from ipusim.validation.families import is_covered, predict

__all__ = ["Case", "is_covered", "predict", "read_cases"]
