"""Prints how many traces a second PyTorch trains or tests on, with Var-CNN or DF.

    python -m peers.training train|test var-cnn|df CLASSES STEPS tuned|stock

*Stock* PyTorch computes in 32 bits with its channels first, as the published attacks do. *Tuned*
PyTorch has its channels last, fused Adam, bfloat16 where the hardware has it, and freed memory
kept. Both use a GPU if there is one. The batch is random and ready on the device, since its values
do not change PyTorch's speed.
"""

import sys
import time
from collections.abc import Callable

import torch
from measure import keep_freed_memory
from torch import Tensor, nn

from peers import networks
from peers.features import MAX_CELLS

WARM_UP_STEPS = 3
# The batches for training are the papers'. Those for testing suit the device.
TRAINING_BATCH = {"var-cnn": 50, "df": 128}
TEST_BATCH = {"cpu": 16, "cuda": 512}


def steps_per_second(step: Callable[[], Tensor], steps: int) -> float:
    def seconds_of(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            result = step()
        # Reading a value waits for the device to finish.
        result.sum().item()
        return time.perf_counter() - start

    seconds_of(WARM_UP_STEPS)
    return steps / seconds_of(steps)


def traces_per_second(task: str, network: str, classes: int, steps: int, is_tuned: bool) -> float:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layout = torch.channels_last if is_tuned else torch.contiguous_format
    use_bfloat16 = is_tuned and networks.has_bfloat16(device)
    if is_tuned:
        keep_freed_memory()
        torch.backends.cudnn.benchmark = True

    batch_size = TRAINING_BATCH[network] if task == "train" else TEST_BATCH[device]
    directions = torch.randn(batch_size, 1, 1, MAX_CELLS, device=device).sign()
    inputs = [directions.to(memory_format=layout)]
    labels = torch.randint(classes, (batch_size,), device=device)
    model = networks.VarCnn(classes) if network == "var-cnn" else networks.Df(classes, MAX_CELLS)
    model.to(device, memory_format=layout)  # type: ignore[call-overload]
    optimiser: torch.optim.Optimizer
    if network == "var-cnn":
        inputs.append(torch.randn(batch_size, networks.METADATA_COLUMNS, device=device))
        # With `False` in place of `None`, PyTorch would give up its default for a GPU too.
        optimiser = torch.optim.Adam(model.parameters(), 1e-3, fused=True if is_tuned else None)
    else:
        # PyTorch has no fused Adamax.
        optimiser = torch.optim.Adamax(model.parameters(), 2e-3)
    autocast = torch.autocast(device, torch.bfloat16, enabled=use_bfloat16)

    if task == "test":
        model.eval()
        # One context serves all batches, so that the weights are converted to bfloat16 only once.
        with torch.inference_mode(), autocast:
            return batch_size * steps_per_second(lambda: model(*inputs), steps)

    def train() -> Tensor:
        optimiser.zero_grad()
        with autocast:
            loss = nn.functional.cross_entropy(model(*inputs), labels)
        torch.autograd.backward(loss)
        optimiser.step()
        return loss

    return batch_size * steps_per_second(train, steps)


def main() -> None:
    task, network, classes, steps, mode = sys.argv[1:]
    print(traces_per_second(task, network, int(classes), int(steps), is_tuned=mode == "tuned"))


if __name__ == "__main__":
    main()
