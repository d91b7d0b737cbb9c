"""Python's end of the connection to a stage. `engine/src/python/channel.rs` has the format."""

import contextlib
import json
import socket
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray


class Closed(BaseException):
    """pipe has closed the channel. No `except Exception` of the user's catches this."""


class Message(NamedTuple):
    header: Any
    arrays: list[bytearray]

    def array(self, position: int, dtype: DTypeLike) -> NDArray[Any]:
        """Returns the array at this position, which may be written to."""
        return np.frombuffer(self.arrays[position], dtype)


class Channel:
    def __init__(self, descriptor: int, describe: Callable[[BaseException], str]) -> None:
        """`describe` turns an exception into the text that pipe shows."""
        self._describe = describe
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._reader = self._socket.makefile("rb")

    def __iter__(self) -> Iterator[Message]:
        """Yields each request, and raises `Closed` after the last."""
        while True:
            yield self.receive()

    def receive(self) -> Message:
        (count,) = struct.unpack("Q", self._read(8))
        header, *arrays = map(self._read, struct.unpack(f"{count}Q", self._read(8 * count)))
        return Message(json.loads(header), arrays)

    def send(self, header: object, *arrays: NDArray[Any]) -> None:
        parts = [json.dumps(header).encode(), *(array.tobytes() for array in arrays)]
        sizes = struct.pack(f"{1 + len(parts)}Q", len(parts), *map(len, parts))
        try:
            self._socket.sendall(b"".join([sizes, *parts]))
        except ConnectionError:
            raise Closed from None

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Sends an exception within this context to pipe, as the answer, and then goes on."""
        try:
            yield
        except Closed:
            raise
        except BaseException as error:  # noqa: BLE001
            self.send({"error": self._describe(error)})

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def _read(self, size: int) -> bytearray:
        part = bytearray(size)
        try:
            if self._reader.readinto(part) == size:
                return part
        except ConnectionError:
            pass
        raise Closed
