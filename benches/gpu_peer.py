"""Prints how many traces a second tuned PyTorch trains on, with a network of the tests' oracle.

    gpu_peer.py NETWORK DEVICE PRECISION LENGTH STEPS

Tuned means that the batch stays on the device, the optimiser is fused, and cuDNN chooses its
fastest kernels.
"""

import sys
import time
from pathlib import Path

import gpu_module
import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "stages/torch/tests"))
import oracle

BATCH = 50
CLASSES = 20
WARM_UP_STEPS = 3
TAM_COLUMNS = 3600
KFP_COLUMNS = 175
WFCAT_SLOTS = 1800
ARES_SLOTS = 8000
METADATA_COLUMNS = 7


def fused_attention(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, heads: int
) -> torch.Tensor:
    """PyTorch's own attention, which Laserbeak's authors use. The oracle's is slower."""
    parts = [torch.unflatten(x, 2, (heads, -1)).transpose(1, 2) for x in (queries, keys, values)]
    attended = torch.nn.functional.scaled_dot_product_attention(parts[0], parts[1], parts[2])
    return attended.transpose(1, 2).flatten(2)


def build(network: str, length: int) -> tuple[torch.nn.Module, list[tuple[int, ...]]]:
    """Returns the network as gpu.toml has it, and the dimensions of each of its inputs."""
    if network == "var-cnn":
        return oracle.VarCnn(CLASSES, [""], 64, metadata=""), [(length,), (METADATA_COLUMNS,)]
    if network == "df":
        return oracle.Df(CLASSES, length, 32, pad_pools=True), [(length,)]
    if network == "rf":
        return oracle.Rf(CLASSES, TAM_COLUMNS, 32), [(TAM_COLUMNS,)]
    if network == "wfcat":
        return oracle.Wfcat(CLASSES, WFCAT_SLOTS), [(18, WFCAT_SLOTS)]
    if network in ("df-multi", "tuned", "attention"):
        oracle.attend = fused_attention
        return oracle.Laserbeak(CLASSES, length, network), [(6, length)]
    if network == "ares":
        return oracle.Ares(CLASSES, ARES_SLOTS, 32), [(8, ARES_SLOTS)]
    if network == "python":
        return gpu_module.network(CLASSES), [(1, length)]
    return oracle.Mlp(CLASSES, KFP_COLUMNS, [32]), [(KFP_COLUMNS,)]


def main() -> None:
    network, device, precision, length, steps = sys.argv[1:]
    torch.backends.cudnn.benchmark = True
    model, dimensions = build(network, int(length))
    inputs = [torch.randn(BATCH, *of_input, device=device) for of_input in dimensions]
    labels = torch.arange(BATCH, device=device) % CLASSES
    # The first call gives the lazy layers their sizes.
    model.to(device)(*inputs)
    optimiser = torch.optim.Adam(model.parameters(), fused=True)

    def train(step_count: int) -> float:
        """Trains for some steps, and returns the seconds that they took."""
        start = time.perf_counter()
        for _ in range(step_count):
            optimiser.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
                loss = torch.nn.functional.cross_entropy(model(*inputs), labels)
            torch.autograd.backward(loss)
            optimiser.step()
        # Reading the loss waits for the device to finish.
        loss.item()
        return time.perf_counter() - start

    train(WARM_UP_STEPS)
    print(BATCH * int(steps) / train(int(steps)))


if __name__ == "__main__":
    main()
