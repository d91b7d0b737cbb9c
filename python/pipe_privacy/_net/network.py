"""Builds the user's module, and finds the fastest way of calling it that it can take."""

import bdb
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from .._stage import seeding
from .._stage.failure import UsageError
from .execution import Execution

# How far two ways of computing logits in 32 bits may differ, as a share of the largest logit.
TOLERANCE = 1e-3


def seed_all(seed: int) -> None:
    """Seeds every generator that a module may draw from."""
    seeding.seed_global_generators(seed)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.manual_seed(seed)


def agree(logits: Tensor, expected: Tensor) -> bool:
    largest = float(expected.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(logits, expected, rtol=0, atol=TOLERANCE * largest, equal_nan=True)


@dataclass
class Network:
    """The user's class, with all that it takes to make a module of it."""

    construct: Callable[..., Any]
    params: dict[str, Any]
    classes: int
    trial_batch: Tensor
    """Two rows on the module's device, on which the module is tried out."""

    def build(self, seed: int, classes: int | None = None) -> nn.Module:
        """Makes a module, whose random values all depend on `seed` alone."""
        classes = classes or self.classes
        seed_all(seed)
        module = self.construct(classes, **self.params)
        if not isinstance(module, nn.Module):
            raise UsageError(f"`module` must make a torch.nn.Module, not {type(module).__name__}")
        module.to(self.trial_batch.device).eval()
        # A lazy layer makes its parameters when it is first called.
        with torch.no_grad():
            Execution(self.trial_batch.device).logits(module, self.trial_batch.clone(), classes)
        return module

    def trial_logits(self, module: nn.Module, execution: Execution) -> Tensor:
        """The logits that `module` gives the trial batch in testing."""
        seed_all(0)
        module.eval()
        with torch.no_grad():
            return execution.logits(module, self.trial_batch.clone(), self.classes)

    def fault_of(self, module: nn.Module, execution: Execution) -> str | None:
        """Says why `module` cannot be called in this way, if it cannot. This changes the module."""
        has_script = any(isinstance(layer, torch.jit.ScriptModule) for layer in module.modules())
        if has_script and execution.uses_bfloat16:
            return "TorchScript would round its input"
        try:
            if execution.has_channels_last:
                expected = self.trial_logits(module, Execution(execution.device))
                logits = self.trial_logits(module, replace(execution, uses_bfloat16=False))
                if not agree(logits, expected):
                    return "its logits change"
            self.trial_logits(module, execution)
            module.train()
            logits = execution.logits(module, self.trial_batch.clone(), self.classes)
            logits.sum().backward()  # type: ignore[no-untyped-call]
        except bdb.BdbQuit:
            raise
        except Exception as error:  # noqa: BLE001
            return f"{type(error).__name__}: {error}".splitlines()[0]
        return None

    def choose_execution(
        self, module: nn.Module, wanted: Execution, insists_on_bfloat16: bool
    ) -> tuple[Execution, list[str]]:
        """Returns as much of the `wanted` execution as the module can take, and a note on each part
        that it cannot. A fault that is the module's own shows in the first real step."""
        plain = Execution(wanted.device)
        if wanted == plain or not self.fault_of(module, wanted):
            return wanted, []
        chosen, notes = wanted, []
        if wanted.uses_bfloat16 and not insists_on_bfloat16:
            fault = self.fault_of(module, replace(plain, uses_bfloat16=True))
            if fault:
                chosen = replace(chosen, uses_bfloat16=False)
                notes.append(f"the module runs in float32, since it fails in bfloat16 ({fault})")
        if chosen.has_channels_last and (fault := self.fault_of(module, chosen)):
            chosen = replace(chosen, has_channels_last=False)
            notes.append(f"the module runs without the faster layout of channels last ({fault})")
        return chosen, notes
