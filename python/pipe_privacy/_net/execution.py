"""Calls an unchanged module in mixed precision and, on a CPU, with its channels last.

Both need a say in single operations of `forward`. A `TorchFunctionMode` has that: while it is
active, PyTorch hands it each call of a function or a tensor's method.

**Precision.** `torch.autocast` alone would round the input to bfloat16, whose 8 bits cannot tell
the times 10.00 s and 10.03 s apart. So the input is marked as *raw*, and so is all that is computed
from raw values, up to the first layer that mixes them with weights. An operation on raw values runs
in 32 bits. So does a linear layer with one output for each class, since rounded logits would tie.

**Channels last.** On a CPU, convolutions, batch norms and pools are several times as fast if the
channels of one position are adjacent in memory. PyTorch has that layout only for images. So each of
these operations gets its sequences as images of height 1, and the module gets the result back as
`[batch, channels, length]`. Only the strides differ from what the module would otherwise see.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .._stage.failure import UsageError

Function = Callable[..., Any]

# The attribute that marks a tensor as raw. Its value tells in which call of the module it was set.
RAW = "_pipe_is_raw"

CONVOLUTIONS: set[Function] = {torch.conv1d, torch.conv2d, torch.conv3d}

# The layers whose output is no longer raw. Any other operation keeps the mark, which is the safe
# side: a first layer that is missing here only makes the next layer run in 32 bits too.
MIXING_LAYERS = CONVOLUTIONS | {functional.linear, functional.embedding, torch.lstm, torch.gru}


@dataclass(frozen=True)
class Execution:
    """How a module is called."""

    device: torch.device
    uses_bfloat16: bool = False
    has_channels_last: bool = False

    def logits(self, module: nn.Module, batch: Tensor, classes: int) -> Tensor:
        """Calls `module`, and returns its logits in 32 bits."""
        if self.uses_bfloat16 or self.has_channels_last:
            interceptor = Interceptor(self, classes)
            interceptor.mark_as_raw(batch)
            autocast = torch.autocast(self.device.type, torch.bfloat16, enabled=self.uses_bfloat16)
            with autocast, interceptor:
                returned = module(batch)
        else:
            returned = module(batch)

        logits = returned[0] if isinstance(returned, tuple | list) and returned else returned
        expected = [len(batch), classes]
        found = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        if found != expected:
            raise UsageError(
                f"for a batch of {list(batch.shape)} the module must return logits of {expected}, "
                f"or a tuple that starts with them, and it returns {found}"
            )
        return torch.as_tensor(logits).float()


class Interceptor(TorchFunctionMode):
    """Runs each operation of one call of a module as its `Execution` says."""

    def __init__(self, execution: Execution, classes: int) -> None:
        self.execution = execution
        self.classes = classes

    def __torch_function__(
        self,
        function: Function,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        run = function
        if self.execution.has_channels_last:
            run = WITH_CHANNELS_LAST.get(function, function)
        if not self.execution.uses_bfloat16:
            return run(*args, **kwargs)

        is_last_layer = function is functional.linear and self.has_output_for_each_class(args)
        reads_raw = any(map(self.is_raw, tensors_in([*args, *kwargs.values()])))
        if not is_last_layer and not reads_raw:
            return run(*args, **kwargs)
        # An operation that changes its first argument, such as `add_`, must not be given a copy.
        is_in_place = getattr(function, "__name__", "").endswith("_")
        if not is_in_place:
            args = [widened(argument) for argument in args]
        with torch.autocast(self.execution.device.type, enabled=False):
            result = run(*args, **kwargs)
        if function in CONVOLUTIONS:
            # Autocast's result would have this type, in which the next layers move half the bytes.
            return result.bfloat16()
        if function not in MIXING_LAYERS:
            self.mark_as_raw(args[0] if function is Tensor.__setitem__ else result)
        return result

    def is_raw(self, tensor: Tensor) -> bool:
        return getattr(tensor, RAW, None) is self

    def mark_as_raw(self, result: Any) -> None:
        """Marks the tensors of a result, apart from those that have no digits to lose."""
        for tensor in tensors_in([result]):
            if tensor.dtype not in (torch.bool, torch.bfloat16):
                setattr(tensor, RAW, self)
                # Raw values that are written to a view are in the whole tensor too.
                if tensor._base is not None:
                    setattr(tensor._base, RAW, self)

    def has_output_for_each_class(self, args: Sequence[Any]) -> bool:
        """Whether these arguments of `linear` have a row of weights for each class."""
        return len(args) > 1 and args[1].shape[0] == self.classes


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    """Yields the tensors among `values`, and those in any list or tuple among them."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def widened(value: Any) -> Any:
    """Converts a tensor of bfloat16 to 32 bits, and returns anything else as it is."""
    return value.float() if isinstance(value, Tensor) and value.dtype == torch.bfloat16 else value


def as_image(sequences: Tensor) -> Tensor:
    """Turns `[batch, channels, length]` into `[batch, channels, 1, length]`, with channels last.

    PyTorch tells the layout by the strides, even by those of dimensions of size 1. Laying the
    values out afresh from a flat vector gives it those that it expects, and copies them only if
    their channels are not last yet.
    """
    batch, channels, length = sequences.shape
    values = sequences.transpose(1, 2).reshape(-1)
    return values.view(batch, 1, length, channels).permute(0, 3, 1, 2)


class ImageToSequences(torch.autograd.Function):
    """The inverse of `as_image`, for a layer's result that nothing else refers to.

    A plain `squeeze` would make a view. An activation with `inplace=True` on a view costs the
    backward pass three copies of the gradient.
    """

    @staticmethod
    def forward(context: Any, image: Tensor) -> Tensor:
        return image.squeeze(2).detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return as_image(gradient)


as_sequences: Callable[[Tensor], Tensor] = ImageToSequences.apply


def along_image(size: Any, across: int) -> tuple[int, int]:
    """A stride or the like of a sequence, which may be in a list, as that of an image."""
    return (across, size[0] if isinstance(size, Sequence) else size)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    if input.dim() != 3:
        return torch.conv1d(input, weight, bias, stride, padding, dilation, groups)
    stride, dilation = along_image(stride, 1), along_image(dilation, 1)
    if not isinstance(padding, str):
        padding = along_image(padding, 0)
    image = torch.conv2d(as_image(input), as_image(weight), bias, stride, padding, dilation, groups)
    return as_sequences(image)


def conv2d(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if input.dim() == 4:
        input = input.contiguous(memory_format=torch.channels_last)
    return torch.conv2d(input, *args, **kwargs)


def batch_norm(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if input.dim() != 3 or input.is_contiguous():
        return functional.batch_norm(input, *args, **kwargs)
    return as_sequences(functional.batch_norm(as_image(input), *args, **kwargs))


def max_pool1d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    if input.dim() != 3 or input.is_contiguous():
        return torch.max_pool1d(input, kernel_size, stride or [], padding, dilation, ceil_mode)
    pooled = torch.max_pool2d(
        as_image(input),
        along_image(kernel_size, 1),
        along_image(stride or kernel_size, 1),
        along_image(padding, 0),
        along_image(dilation, 1),
        ceil_mode,
    )
    return as_sequences(pooled)


def view(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.view`, which modules call on the result of a layer since that is contiguous."""
    try:
        return tensor.view(*args, **kwargs)
    except RuntimeError:
        return tensor.contiguous().view(*args, **kwargs)


WITH_CHANNELS_LAST: dict[Function, Function] = {
    torch.conv1d: conv1d,
    torch.conv2d: conv2d,
    functional.batch_norm: batch_norm,
    functional.max_pool1d: max_pool1d,
    Tensor.view: view,
}
