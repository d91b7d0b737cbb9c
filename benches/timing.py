"""`PEERS WANG14 rf|tik-tok` trains as timing.toml does, in tuned PyTorch."""

import ctypes
import json
import sys
import time
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

sys.path.append(sys.argv[1])
import networks
import traces

SITES, EPOCHS = 30, 8


def block(sizes: list[int], kernel: tuple[int, int]) -> list[nn.Module]:
    """A sequence is an image of one row, so that it too can run channels last."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        conv = nn.Conv2d(inputs, outputs, kernel, padding=(kernel[0] // 2, 1), bias=False)
        if kernel[0] > 1:
            nn.init.normal_(conv.weight, 0, (2 / (18 * outputs)) ** 0.5)
        layers += [conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return layers


class Rf(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Sequential(
            *block([1, 32, 32], (3, 6)), nn.MaxPool2d((1, 3)), nn.Dropout(0.1),
            *block([32, 64, 64], (3, 6)), nn.MaxPool2d(2), nn.Dropout(0.1),
        )  # fmt: skip
        self.sequence = nn.Sequential(
            *block([32, 128, 128], (1, 3)), nn.MaxPool2d((1, 3)), nn.Dropout(0.3),
            *block([128, 256, 256], (1, 3)), nn.MaxPool2d((1, 3)), nn.Dropout(0.3),
            *block([256, 512, SITES], (1, 3)),
        )  # fmt: skip

    def forward(self, x: torch.Tensor, _: None) -> Any:
        x = self.image(x).reshape(len(x), 32, 1, -1)
        return self.sequence(x.contiguous(memory_format=torch.channels_last)).mean((2, 3))


def row(trace: Any, is_rf: bool) -> Any:
    seconds, signs = trace[:5000, 0] - trace[0, 0], np.sign(trace[:5000, 1])
    if not is_rf:
        return np.pad(seconds * signs, (0, 5000 - len(signs))).reshape(1, 1, -1)
    slots = (seconds.clip(0, 80) * 1799 / 80).astype(int) + 1800 * (signs < 0)
    return np.bincount(slots, minlength=3600).reshape(1, 2, -1)


def main() -> None:
    # Freed activations are reused.
    ctypes.CDLL(None).mallopt(-4, 0)
    ctypes.CDLL(None).mallopt(-1, 2**31 - 1)
    torch.manual_seed(0)
    data, is_rf = traces.load(sys.argv[2], SITES, 0), sys.argv[3] == "rf"
    x = torch.tensor(np.array([row(trace, is_rf) for trace in data.packets], np.float32))
    y, test = torch.from_numpy(data.labels), torch.from_numpy(data.test)
    model: Any = Rf() if is_rf else networks.Df(SITES)
    model.to(memory_format=torch.channels_last)
    optimiser: torch.optim.Optimizer = torch.optim.Adamax(model.parameters(), 2e-3)
    if is_rf:
        optimiser = torch.optim.Adam(model.parameters(), 5e-4, weight_decay=1e-3, fused=True)
    falling = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.2 ** (is_rf / 30))

    def logits(rows: torch.Tensor) -> Any:
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            return model(x[rows].to(memory_format=torch.channels_last), None).float()

    train, ends = torch.where(~test)[0], []
    for _ in range(EPOCHS):
        for rows in torch.split(train[torch.randperm(len(train))], 200 if is_rf else 128):
            optimiser.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(logits(rows), y[rows]))
            optimiser.step()
        falling.step()
        ends.append(time.perf_counter())

    @torch.no_grad()
    def accuracy() -> Any:
        model.eval()
        answers = [logits(rows).argmax(1) for rows in torch.split(torch.where(test)[0], 64)]
        return traces.rates(data, torch.cat(answers).numpy())["accuracy"]

    printed = {"traces_per_s": (EPOCHS - 1) * len(train) / (ends[-1] - ends[0])}
    printed["running"] = accuracy()
    # As `pipe` does: batch norm's statistics with the last weights, and without dropout.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.reset_running_stats()
            layer.train().momentum = None
    with torch.no_grad():
        for rows in torch.split(train[torch.randperm(len(train))], 200):
            logits(rows)
    print(json.dumps({**printed, "measured": accuracy()}))


if __name__ == "__main__":
    main()
