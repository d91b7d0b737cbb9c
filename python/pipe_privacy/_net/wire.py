"""Named tensors as a message. `stages/torch/src/networks/python/wire.rs` is the other end.

The header's `tensors` has the name, the type and the shape of each of the message's arrays.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._stage.channel import Channel, Message

Tensors = dict[str, Tensor]

# The types that a model's file can hold.
TYPES = {
    "bool": torch.bool,
    "uint8": torch.uint8,
    "int8": torch.int8,
    "int16": torch.int16,
    "int32": torch.int32,
    "int64": torch.int64,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "float32": torch.float32,
    "float64": torch.float64,
}


def bytes_of(tensor: Tensor) -> NDArray[np.uint8]:
    """A view of the memory of a tensor that `torch.empty` has made."""
    return tensor.view(-1).view(torch.uint8).numpy()


def tensors_of(message: Message) -> Tensors:
    tensors = {}
    for position, described in enumerate(message.header["tensors"]):
        tensor = torch.empty(described["shape"], dtype=TYPES[described["type"]], device="cpu")
        bytes_of(tensor)[:] = message.array(position, np.uint8)
        tensors[described["name"]] = tensor
    return tensors


def send(channel: Channel, values: Mapping[str, Any]) -> None:
    """Sends the tensors among `values` as arrays, and the others in the header."""
    header: dict[str, Any] = {"tensors": []}
    arrays = []
    for name, value in values.items():
        if isinstance(value, Tensor):
            type_name = str(value.dtype).removeprefix("torch.")
            header["tensors"].append({"name": name, "type": type_name, "shape": value.shape})
            on_host = torch.empty(value.shape, dtype=value.dtype, device="cpu")
            arrays.append(bytes_of(on_host.copy_(value.detach())))
        else:
            header[name] = value
    channel.send(header, *arrays)
