"""Serves `net.python`.

The training loop is in `stages/torch/src/train`, and makes every decision. Each of its requests
names a method of `Server`, which gets the request's tensors and then its other values by name.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from .._stage.channel import Channel
from .._stage.failure import UsageError
from . import wire
from .execution import Execution
from .network import Network, agree, seed_all
from .trainer import Trainer
from .wire import Tensors

Answer = dict[str, Any]

# The weights hold the seed that their module was built with, under this name. A module may draw
# values that are not in its `state_dict`, such as a fixed projection, and needs the same again.
SEED = "pipe.seed"


def check(target: Any) -> None:
    if inspect.isclass(target) and not issubclass(target, nn.Module):
        raise UsageError(f"`{target.__name__}` is not a torch.nn.Module")


def serve(construct: Callable[..., Any], params: dict[str, Any], channel: Channel) -> None:
    server = Server(construct, params)
    for request in channel:
        method = getattr(server, request.header["method"])
        wire.send(channel, method(wire.tensors_of(request), **request.header["arguments"]) or {})


def weights_of(module: nn.Module, seed: int) -> Tensors:
    weights = module.state_dict()
    for name, value in weights.items():
        if not isinstance(value, Tensor) or value.dtype not in wire.TYPES.values():
            raise UsageError(f"`{name}` of the module's state_dict is no tensor of real numbers")
    return {**weights, SEED: torch.tensor([seed])}


class Server:
    """Holds the module on its device, and answers the loop's requests."""

    device: torch.device
    network: Network
    execution: Execution
    held_rows: Tensor
    module: nn.Module
    trainer: Trainer

    def __init__(self, construct: Callable[..., Any], params: dict[str, Any]) -> None:
        self.construct = construct
        self.params = params
        # The seed that `module` was built with, once weights have been loaded.
        self.seed: int | None = None

    def open_device(self, _: Tensors, is_gpu: bool, threads: int) -> Answer | None:
        """Chooses the device. Of a GPU, it tells what it has."""
        torch.set_num_threads(threads)
        self.device = torch.device("cuda" if is_gpu else "cpu")
        if not is_gpu:
            return None
        if not torch.cuda.is_available():
            raise UsageError(
                'cannot use the GPU (`device = "cpu"` does without): '
                f"PyTorch {torch.__version__} finds no CUDA device"
            )
        # cuDNN would otherwise round float32 inputs to 11 bits.
        torch.backends.cudnn.allow_tf32 = False
        return {
            "has_bfloat16": torch.cuda.is_bf16_supported(including_emulation=False),
            "free_bytes": torch.cuda.mem_get_info()[0],
        }

    def try_out(
        self, tensors: Tensors, classes: int, uses_bfloat16: bool, insists_on_bfloat16: bool
    ) -> Answer:
        """Tries a module on two rows, and chooses how modules are called."""
        self.network = Network(self.construct, self.params, classes, self.batch(tensors))
        module = self.network.build(seed=0)
        wanted = Execution(self.device, uses_bfloat16, has_channels_last=self.device.type == "cpu")
        self.execution, notes = self.network.choose_execution(module, wanted, insists_on_bfloat16)
        return {
            "parameters": sum(weights.numel() for weights in module.parameters()),
            "uses_bfloat16": self.execution.uses_bfloat16,
            "has_channels_last": self.execution.has_channels_last,
            "notes": notes,
        }

    def hold_rows(self, tensors: Tensors, first: int, count: int) -> None:
        """Keeps some of `count` rows on the device, from the position `first` on."""
        batch = tensors["batch"]
        if first == 0:
            self.held_rows = torch.empty(count, *batch.shape[1:], device=self.device)
        self.held_rows[first : first + len(batch)] = batch

    def initial_weights(self, _: Tensors, seed: int, classes: int) -> Answer:
        return weights_of(self.network.build(seed, classes), seed)

    def load_weights(self, tensors: Tensors, is_new: bool) -> None:
        """Gives the module these weights. It is built anew if a training `is_new`."""
        seed = int(tensors.pop(SEED))
        if is_new or seed != self.seed:
            self.module, self.seed = self.network.build(seed), seed
        self.module.load_state_dict(tensors)
        self.module.eval()
        seed_all(seed)

    def begin_training(self, _: Tensors, **settings: Any) -> None:
        self.trainer = Trainer(self.module, **settings)

    def load_optimizer(self, tensors: Tensors) -> None:
        for name, tensor in self.trainer.optimizer.state().items():
            tensor.copy_(tensors[name])

    def begin_epoch(self, _: Tensors, seed: int) -> None:
        self.module.train()
        seed_all(seed)

    def step(self, tensors: Tensors, learning_rate: float, beta1: float) -> None:
        targets = self.on_device(tensors["targets"])
        self.trainer.step(self.logits(tensors), targets, learning_rate, beta1)

    def end_epoch(self, _: Tensors) -> Answer:
        # JSON has no NaN, so the sum travels as a tensor.
        return {"loss_sum": torch.tensor([self.trainer.take_loss_sum()])}

    def compare_with_saved(self, _: Tensors) -> Answer:
        """Tells whether a module that is rebuilt from the weights computes what this one does."""
        assert self.seed is not None
        rebuilt = self.network.build(self.seed)
        rebuilt.load_state_dict(self.module.state_dict())
        plain = Execution(self.device)
        expected = self.network.trial_logits(self.module, plain)
        return {"agrees": agree(self.network.trial_logits(rebuilt, plain), expected)}

    def weights(self, _: Tensors) -> Answer:
        assert self.seed is not None
        return weights_of(self.module, self.seed)

    def optimizer_state(self, _: Tensors) -> Answer:
        return self.trainer.optimizer.state()

    def measure_statistics(self, tensors: Tensors, is_first: bool) -> Answer:
        """Averages one more batch into batch norm's statistics. Nothing is dropped meanwhile."""
        # A module that keeps a norm out of training has frozen it on purpose.
        self.module.train()
        norms = [layer for layer in self.module.modules() if isinstance(layer, _BatchNorm)]
        norms = [norm for norm in norms if norm.training and norm.track_running_stats]
        self.module.eval()
        if not norms:
            return {"has_statistics": False}
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            if is_first:
                norm.reset_running_stats()
            # Without a momentum, PyTorch takes the plain mean of all batches.
            norm.train().momentum = None
        with torch.no_grad():
            self.logits(tensors)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.eval().momentum = momentum
        return {"has_statistics": True}

    def test(self, tensors: Tensors, gives_embeddings: bool) -> Answer:
        """The logits of a batch. Its embeddings are what the last dense layer with an output for
        each class has read, if that is one vector for each row. Otherwise they are the logits."""
        inputs_of_layers: list[Tensor] = []

        def record(_: nn.Module, inputs: Any) -> None:
            inputs_of_layers.extend(inputs)

        hooks = []
        for layer in self.module.modules() if gives_embeddings else []:
            if isinstance(layer, nn.Linear) and layer.out_features == self.network.classes:
                hooks.append(layer.register_forward_pre_hook(record))
        with torch.no_grad():
            logits = self.logits(tensors)
        for hook in hooks:
            hook.remove()
        hidden = inputs_of_layers[-1] if inputs_of_layers else logits
        has_one_for_each_row = hidden.shape[:-1] == logits.shape[:-1]
        return {"logits": logits, "embeddings": hidden.float() if has_one_for_each_row else logits}

    def logits(self, tensors: Tensors) -> Tensor:
        return self.execution.logits(self.module, self.batch(tensors), self.network.classes)

    def batch(self, tensors: Tensors) -> Tensor:
        """A request's batch, which it has either whole or as `positions` among the held rows."""
        if "positions" in tensors:
            return self.held_rows.index_select(0, self.on_device(tensors["positions"]))
        return self.on_device(tensors["batch"])

    def on_device(self, tensor: Tensor) -> Tensor:
        if self.device.type == "cpu":
            return tensor
        # A copy from pinned memory does not wait for the steps that the GPU still has to take.
        return tensor.pin_memory().to(self.device, non_blocking=True)
