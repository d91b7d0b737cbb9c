"""Serves `features.python`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._stage import seeding
from .._stage.channel import Channel
from .._stage.failure import UsageError
from . import wire


def as_values(returned: object) -> NDArray[np.float32]:
    expected = "it must return numbers, as an array of columns or of channels by length"
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(returned, np.float32)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{expected}: {error}") from None
    if values.ndim not in (1, 2) or values.size == 0:
        what = "None" if returned is None else f"one of the shape {values.shape}"
        raise UsageError(f"{expected}, and not {what}")
    return values


def serve(describe: Callable[..., object], params: dict[str, Any], channel: Channel) -> None:
    for request in channel:
        with channel.reporting():
            # Every trace gets the same draws, so a random projection is one and the same for all.
            seeding.seed_global_generators(0)
            values = as_values(describe(wire.decode(request), **params))
            channel.send({"shape": values.shape}, values)
