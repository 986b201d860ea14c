"""Whole models as one native call, or as one file.

The model's `forward` runs once, for real, while a `Recorder` watches. Every torch operation goes on a `Tape`,
and those that the native side has are also added to a `Graph`. The tape then becomes a short Python function:
a few checks, the graph's one call, and whatever torch operations the results still need.
"""

from .export import export
from .int8 import Int8, Int8Report
from .module import optimize
from .report import Report

__all__ = ["Int8", "Int8Report", "Report", "export", "optimize"]
