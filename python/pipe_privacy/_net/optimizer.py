"""PyTorch's optimisers, with their default constants, through their functional form.

The classes of `torch.optim` import PyTorch's compiler, which takes longer than importing all the
rest of PyTorch, and would be paid by every node. The functions that they call do not.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamax import adamax
from torch.optim.adamw import adamw
from torch.optim.rmsprop import rmsprop

from .wire import Tensors

BETA2 = 0.999
RMSPROP_ALPHA = 0.99
EPSILON = 1e-8


class Optimizer:
    """Updates parameters from their gradients, as the optimiser of this `kind` does."""

    def __init__(self, kind: str, parameters: list[Tensor], weight_decay: float) -> None:
        self.kind = kind
        self.parameters = parameters
        self.weight_decay = weight_decay
        self.first_moments = [torch.zeros_like(weights) for weights in parameters]
        self.second_moments = [torch.zeros_like(weights) for weights in parameters]
        # A fused update reads the counts on its device. The others read them on the host.
        device = parameters[0].device if kind in ("adam", "adamw") else "cpu"
        self.step_counts = [torch.zeros((), dtype=torch.float32, device=device) for _ in parameters]

    def state(self) -> Tensors:
        """All of the optimiser's state by name, for a checkpoint to read or to overwrite."""
        tensors = {}
        for position in range(len(self.parameters)):
            tensors[f"{position}.first_moment"] = self.first_moments[position]
            tensors[f"{position}.second_moment"] = self.second_moments[position]
            tensors[f"{position}.step_count"] = self.step_counts[position]
        return tensors

    @torch.no_grad()
    def update(self, learning_rate: float, beta1: float) -> None:
        """Takes one step, and clears the gradients. A parameter without one stays as it is."""
        used, gradients, first, second, counts = [], [], [], [], []
        for position, weights in enumerate(self.parameters):
            if weights.grad is not None:
                used.append(weights)
                gradients.append(weights.grad.to_dense())
                first.append(self.first_moments[position])
                second.append(self.second_moments[position])
                counts.append(self.step_counts[position])
                weights.grad = None

        settings: dict[str, Any] = {
            "lr": learning_rate,
            "weight_decay": self.weight_decay,
            "eps": EPSILON,
            "maximize": False,
        }
        if self.kind == "rmsprop":
            settings.update(alpha=RMSPROP_ALPHA, momentum=0, centered=False)
            rmsprop(used, gradients, second, [], [], counts, foreach=True, **settings)
        elif self.kind == "adamax":
            settings.update(beta1=beta1, beta2=BETA2)
            adamax(used, gradients, first, second, counts, foreach=True, **settings)
        else:
            settings.update(beta1=beta1, beta2=BETA2, amsgrad=False)
            update = adamw if self.kind == "adamw" else adam
            update(used, gradients, first, second, [], counts, fused=True, **settings)
