"""The Python side of pipe, which measures how much a privacy tool leaks.

A stage's function takes a `Trace` or `Queries`. A notebook calls `run`, `open` and `load_traces`.
"""

from ._notebook.outputs import Features, Traces
from ._notebook.program import PipeError
from ._notebook.runs import Run, load_traces, open, run
from ._queries.types import Decoys, Fakes, Queries
from ._traces.trace import Trace

__all__ = [
    "Decoys",
    "Fakes",
    "Features",
    "PipeError",
    "Queries",
    "Run",
    "Trace",
    "Traces",
    "load_traces",
    "open",
    "run",
]
