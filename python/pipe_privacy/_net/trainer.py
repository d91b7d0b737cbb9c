"""The arithmetic of a training step. pipe's loop chooses its batch and its learning rate."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._stage.failure import UsageError
from .optimizer import Optimizer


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
        self.parameters: list[Tensor] = [
            weights for weights in module.parameters() if weights.requires_grad
        ]
        if not self.parameters:
            raise UsageError("the module has no parameters to train")
        self.optimizer = Optimizer(optimizer, self.parameters, weight_decay)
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
        self.optimizer.update(learning_rate, beta1)
        self.loss_sum += loss.detach() * len(targets)

    def take_loss_sum(self) -> float:
        """Returns the loss, summed over the rows since the last call."""
        loss_sum = float(self.loss_sum)
        self.loss_sum.zero_()
        return loss_sum
