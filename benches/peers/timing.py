"""Trains RF or Tik-Tok in tuned PyTorch as timing.toml does in `pipe`.

    python -m peers.timing TRACES SITES rf|tik-tok

It prints JSON with the training speed, and the accuracy under two kinds of batch-norm statistics.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measure import keep_freed_memory
from torch import nn

from peers import features, networks
from peers.traces import read_dataset

EPOCHS = 8


def shuffled_batches(rows: torch.Tensor, batch_size: int) -> tuple[torch.Tensor, ...]:
    """Leaves out a last batch of one row, on which batch norm cannot train."""
    batches = torch.split(rows[torch.randperm(len(rows))], batch_size)
    return tuple(batch for batch in batches if len(batch) > 1)


def main() -> None:
    keep_freed_memory()
    torch.manual_seed(0)
    folder, sites, attack = sys.argv[1:]
    data, is_rf = read_dataset(Path(folder), int(sites), unmonitored=0), attack == "rf"
    features_of, image_rows = (features.tam, 2) if is_rf else (features.directional_times, 1)
    x = torch.from_numpy(np.stack([features_of(*trace) for trace in data.traces]))
    x, y = x.view(len(x), 1, image_rows, -1), torch.from_numpy(data.labels)
    train_rows, test_rows = torch.arange(len(x)).tensor_split([data.training_rows])

    model: Any = networks.Rf(data.sites) if is_rf else networks.Df(data.sites, features.MAX_CELLS)
    model.to(memory_format=torch.channels_last)
    optimiser: torch.optim.Optimizer
    if is_rf:
        optimiser = torch.optim.Adam(model.parameters(), 5e-4, weight_decay=1e-3, fused=True)
        # RF's learning rate falls to a fifth over 30 epochs.
        batch_size, decay_per_epoch = 200, 0.2 ** (1 / 30)
    else:
        optimiser = torch.optim.Adamax(model.parameters(), 2e-3)
        batch_size, decay_per_epoch = 128, 1.0
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, decay_per_epoch)

    def logits(rows: torch.Tensor) -> Any:
        with torch.autocast("cpu", enabled=networks.has_bfloat16("cpu")):
            return model(x[rows].to(memory_format=torch.channels_last)).float()

    @torch.no_grad()
    def accuracy() -> float:
        model.eval()
        predictions = [logits(batch).argmax(1) for batch in torch.split(test_rows, 64)]
        return data.multi_tpr(torch.cat(predictions).numpy())

    epoch_ends = []
    for _ in range(EPOCHS):
        for batch in shuffled_batches(train_rows, batch_size):
            optimiser.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(logits(batch), y[batch]))
            optimiser.step()
        schedule.step()
        epoch_ends.append(time.perf_counter())
    # The first epoch is a warm-up, and is not timed.
    traces_per_s = (EPOCHS - 1) * len(train_rows) / (epoch_ends[-1] - epoch_ends[0])
    with_running_statistics = accuracy()

    # As `pipe` does, measure batch norm's statistics anew with the last weights and no dropout.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.reset_running_stats()
            layer.train().momentum = None
    with torch.no_grad():
        for batch in shuffled_batches(train_rows, 200):
            logits(batch)
    accuracies = {"running": with_running_statistics, "measured": accuracy()}
    print(json.dumps({"traces_per_s": traces_per_s, **accuracies}))


if __name__ == "__main__":
    main()
