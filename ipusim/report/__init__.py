"""What can be learnt from run records, and about solves without running them one by one."""

from ipusim.report.charting import Chart, charts, plot_sweep
from ipusim.report.dumping import dump
from ipusim.report.fitting import Fit, fit
from ipusim.report.page import write_page
from ipusim.report.perfetto import write_trace
from ipusim.report.ranges import time_range
from ipusim.report.repricing import reprice
from ipusim.report.scaling_study import scaling
from ipusim.report.sweeping import sweep
from ipusim.report.text import compare, summarise
from ipusim.runtime.records import Record

__all__ = [
    "Chart",
    "Fit",
    "Record",
    "charts",
    "compare",
    "dump",
    "fit",
    "plot_sweep",
    "reprice",
    "scaling",
    "summarise",
    "sweep",
    "time_range",
    "write_page",
    "write_trace",
]
