"""Serves `defense.python`."""

from collections.abc import Callable
from typing import Any

from .._stage import seeding
from .._stage.channel import Channel
from . import wire


def serve(defend: Callable[..., object], params: dict[str, Any], channel: Channel) -> None:
    for request in channel:
        with channel.reporting():
            rng = seeding.generator(request.header["seed"])
            channel.send({}, *wire.encode(defend(wire.decode(request), rng, **params)))
