"""A trace as the arrays of a message. `stages/traffic/src/python/wire.rs` is the other end."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._stage.channel import Message
from .._stage.failure import UsageError
from .trace import Trace


def decode(message: Message) -> Trace:
    times, sizes = message.array(0, np.float64), message.array(3, np.int64)
    return Trace._of_sorted(
        times if len(times) else None,
        message.array(1, np.int8),
        message.array(2, np.bool_),
        sizes if len(sizes) else None,
    )


def encode(trace: object) -> list[NDArray[Any]]:
    if not isinstance(trace, Trace):
        raise UsageError(f"a defense must return a Trace, and not {type(trace).__name__}")
    # The function may have changed the arrays since the trace was made.
    trace = Trace(trace._times, trace.directions, trace.dummy, trace.sizes)
    times = trace.times if trace.has_times else np.empty(0)
    sizes = np.empty(0) if trace.sizes is None else trace.sizes
    return [times, trace.directions.astype(np.int8), trace.dummy, sizes]
