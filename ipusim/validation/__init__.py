"""Predicts published measurements of real IPUs, each from an ordinary DSL program."""

from ipusim.validation.cases import Case, read_cases
from ipusim.validation.comparison import Comparison, compare, is_covered, predict, why_left_out

__all__ = ["Case", "Comparison", "compare", "is_covered", "predict", "read_cases", "why_left_out"]
