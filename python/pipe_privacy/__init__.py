"""The Python side of pipe, which measures how much a privacy tool leaks."""

from ._traces.trace import Trace

__all__ = ["Trace"]
