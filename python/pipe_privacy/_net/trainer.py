"""The arithmetic of a training step. pipe's loop chooses its batch and its learning rate."""

from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.nn import functional

from .._stage.failure import UsageError
from .wire import Tensors

OPTIMIZERS: dict[str, tuple[Any, dict[str, bool]]] = {
    "adam": (optim.Adam, {"fused": True}),
    "adamw": (optim.AdamW, {"fused": True}),
    "adamax": (optim.Adamax, {"foreach": True}),
    "rmsprop": (optim.RMSprop, {"foreach": True}),
}


def mean_loss(logits: Tensor, targets: Tensor, label_smoothing: float) -> Tensor:
    """The loss of `stages/torch/src/objective.rs`. `targets` has each row's class, or for sets of
    labels a 0 or 1 for each row and class."""
    if targets.dim() == 1:
        return functional.cross_entropy(logits, targets, label_smoothing=label_smoothing)
    smoothed = targets * (1 - label_smoothing) + label_smoothing / targets.shape[1]
    return functional.binary_cross_entropy_with_logits(logits, smoothed)


class Trainer:
    """Updates the parameters of one module. No step waits for a GPU."""

    def __init__(
        self,
        module: nn.Module,
        optimizer: str,
        weight_decay: float,
        l2: float,
        clip_norm: float | None,
        label_smoothing: float,
    ) -> None:
        self.parameters = [weights for weights in module.parameters() if weights.requires_grad]
        if not self.parameters:
            raise UsageError("the module has no parameters to train")
        kind, options = OPTIMIZERS[optimizer]
        self.optimizer: optim.Optimizer = kind(
            self.parameters, weight_decay=weight_decay, **options
        )
        self.l2 = l2
        self.clip_norm = clip_norm
        self.label_smoothing = label_smoothing
        self.loss_sum = torch.zeros((), device=self.parameters[0].device)

    def step(self, logits: Tensor, targets: Tensor, learning_rate: float, beta1: float) -> None:
        loss = mean_loss(logits, targets, self.label_smoothing)
        loss.backward()  # type: ignore[no-untyped-call]
        if self.clip_norm is not None:
            nn.utils.clip_grad_norm_(self.parameters, self.clip_norm)
        if self.l2:
            for weights in self.parameters:
                # Biases and the parameters of norms have one dimension, and are no kernels.
                if weights.grad is not None and weights.dim() > 1:
                    weights.grad.add_(weights.detach(), alpha=2 * self.l2)
        (group,) = self.optimizer.param_groups
        group["lr"] = learning_rate
        if "betas" in group:
            group["betas"] = (beta1, group["betas"][1])
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.loss_sum += loss.detach() * len(targets)

    def take_loss_sum(self) -> float:
        """Returns the loss, summed over the rows since the last call."""
        loss_sum = float(self.loss_sum)
        self.loss_sum.zero_()
        return loss_sum

    def state(self) -> Tensors:
        """The optimiser's state, with names such as `3.exp_avg` for the fourth parameter's."""
        tensors = {}
        for position, of_parameter in self.optimizer.state_dict()["state"].items():
            for name, tensor in of_parameter.items():
                tensors[f"{position}.{name}"] = tensor
        return tensors

    def restore(self, tensors: Tensors) -> None:
        """The inverse of `state`."""
        state: dict[int, Tensors] = {}
        for key, tensor in tensors.items():
            position, name = key.split(".")
            state.setdefault(int(position), {})[name] = tensor
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})
