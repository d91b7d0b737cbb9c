"""Serves `obfuscate.python`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._stage import seeding
from .._stage.channel import Channel, Message
from .._stage.failure import UsageError
from .types import Decoys, Fakes, Queries

HAS_PRIVATE_DATA = True


@functools.cache
def read_corpus(folder: str, before: int) -> NDArray[np.object_]:
    """Reads the texts of a stored log that come before a time. Few obfuscators need them."""
    from pyarrow import feather

    log = feather.read_table(f"{folder}/queries.arrow", ["time", "text"], memory_map=True)
    is_earlier = log["time"].to_numpy() < np.datetime64(before, "ms")
    texts: NDArray[np.object_] = log["text"].filter(is_earlier).to_numpy()
    # All users of a process share the array, so a shuffle for one would change it for the next.
    texts.flags.writeable = False
    return texts


def decode(request: Message) -> Queries:
    header = request.header
    history_length = header["history_length"]
    return Queries(
        request.array(0, "datetime64[ms]")[history_length:],
        header["texts"][history_length:],
        start=header["start"],
        end=header["end"],
        history=header["texts"][:history_length],
        corpus=functools.partial(read_corpus, **header["corpus"]),
    )


def serve(obfuscate: Callable[..., object], params: dict[str, Any], channel: Channel) -> None:
    for request in channel:
        with channel.reporting():
            rng = seeding.generator(request.header["seed"])
            returned = obfuscate(decode(request), rng, **params)
            if isinstance(returned, Decoys):
                channel.send({"decoys": returned.texts.tolist()}, returned.times)
            elif isinstance(returned, Fakes):
                channel.send({"fakes": [fakes.tolist() for fakes in returned.texts]})
            else:
                what = type(returned).__name__
                raise UsageError(f"an obfuscator must return Decoys or Fakes, and not {what}")
