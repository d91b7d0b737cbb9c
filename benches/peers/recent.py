"""Times training steps of the authors' own WFCAT, Laserbeak or ARES in tuned PyTorch.

    python -m peers.recent CHECKOUTS wfcat|df-multi|tuned|attention|ares CLASSES STEPS

CHECKOUTS is a folder with the authors' repositories, under their own names. It prints JSON with the
traces a second, as the code is written and with its 1-D layers made to run channels last. Both have
bfloat16 where the hardware has it, a fused optimiser, and 2-D layers that run channels last. The
input is random, since its values do not change PyTorch's speed.
"""

import importlib
import json
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from measure import keep_freed_memory
from torch import nn
from torch.nn import functional

from peers.networks import has_bfloat16

BATCH = 64
LASERBEAK_CONFIGS = {"df-multi": "df-multi", "tuned": "tuned-multi", "attention": "laserbeak"}


def build(checkouts: Path, network: str, classes: int) -> tuple[Any, torch.Tensor]:
    """Returns the authors' model, and a batch for it."""

    def load(folder: str, module: str) -> Any:
        sys.path.insert(0, str(checkouts / folder))
        return importlib.import_module(module)

    if network == "wfcat":
        batch = torch.rand(BATCH, 9, 2, 1800).to(memory_format=torch.channels_last)
        return load("wfcat/src", "models.wfcat").WFCAT(classes), batch
    if network == "ares":
        module = load("Website-Fingerprinting-Library/WFlib/models", "ARES")
        return module.ARES(classes), torch.rand(BATCH, 8, 8000)
    folder = "Laserbeak-WF-Classifier"
    config = (checkouts / folder / "configs" / f"{LASERBEAK_CONFIGS[network]}.json").read_text()
    model = load(folder, "src.transdfnet").DFNet(classes, 6, **json.loads(config))
    return model, torch.rand(BATCH, 6, 7000)


def as_image(layer: Any, x: torch.Tensor) -> Any:
    """Applies a 1-D layer to `x` as to an image of one row, whose channels are last in memory."""
    if x.dim() == 2:
        return type(layer).forward(layer, x)
    x = x.unsqueeze(2).contiguous(memory_format=torch.channels_last)
    if isinstance(layer, nn.Conv1d):
        padding: Any = layer.padding if layer.padding == "same" else (0, *layer.padding)
        weight, stride = layer.weight.unsqueeze(2), (1, *layer.stride)
        y = functional.conv2d(x, weight, layer.bias, stride, padding, groups=layer.groups)
    elif isinstance(layer, nn.BatchNorm1d):
        statistics = layer.running_mean, layer.running_var
        y = functional.batch_norm(x, *statistics, layer.weight, layer.bias, training=True)
    elif isinstance(layer, nn.MaxPool1d):
        window: list[Any] = [(1, layer.kernel_size), (1, layer.stride), (0, layer.padding)]
        y = functional.max_pool2d(x, *window)
    else:
        y = functional.avg_pool2d(x, (1, *layer.kernel_size))
    return y.squeeze(2)


def traces_per_second(
    model: Any, batch: torch.Tensor, network: str, classes: int, steps: int
) -> float:
    optimiser_class = torch.optim.Adam if network == "wfcat" else torch.optim.AdamW
    optimiser = optimiser_class(model.parameters(), weight_decay=5e-4, fused=True)
    labels = torch.arange(BATCH) % classes
    step_ends = []
    # The first steps are a warm-up, and are not timed.
    warm_up_steps = 1 + steps // 4
    for _ in range(warm_up_steps + steps):
        optimiser.zero_grad()
        with torch.autocast("cpu", enabled=has_bfloat16("cpu")):
            loss = functional.cross_entropy(model(batch).float(), labels)
        torch.autograd.backward(loss)
        if network == "wfcat":
            nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimiser.step()
        step_ends.append(time.perf_counter())
    return steps * BATCH / (step_ends[-1] - step_ends[warm_up_steps - 1])


def main() -> None:
    checkouts, network = Path(sys.argv[1]), sys.argv[2]
    classes, steps = int(sys.argv[3]), int(sys.argv[4])
    keep_freed_memory()
    # What the authors' imports print must not mix with the result.
    results, sys.stdout = sys.stdout, sys.stderr
    model, batch = build(checkouts, network, classes)
    model.to(memory_format=torch.channels_last)
    rates = {"as written": traces_per_second(model, batch, network, classes, steps)}
    for layer in model.modules():
        if isinstance(layer, nn.Conv1d | nn.BatchNorm1d | nn.MaxPool1d | nn.AvgPool1d):
            layer.__dict__["forward"] = partial(as_image, layer)
    rates["channels last"] = traces_per_second(model, batch, network, classes, steps)
    print(json.dumps(rates), file=results)


if __name__ == "__main__":
    main()
